#include "infini_train/ops/projection.h"

#include "infini_train/ops/linear.h"

namespace infini_train {

Projection::Projection(std::string_view op, const Tensor& x, const LinearWeights& weights, int first_input,
                       bool float8)
    : dtype_(CheckLinear(op, x, weights.weight, weights.bias)),
      first_input_(first_input),
      matrix_(raw::CastWeight(weights.weight, dtype_), autograd::IsRecording({weights.weight}),
              float8 ? Float8LayerOf(weights.weight) : nullptr),
      bias_(weights.bias.defined() ? raw::CastWeight(weights.bias, dtype_) : Tensor()) {
  if (!weights.update.a.defined()) return;
  CheckLinear(op, x, weights.update.a);
  LowRank::Check(op, weights.weight, weights.update);
  low_rank_.emplace(weights.update, weights.weight.shape(), dtype_, float8);
}

bool Projection::AllowsFloat8(const LinearWeights& weights) {
  const auto is_known = [](const Tensor& x) {
    return !x.defined() || autograd::current_mode.float8->Find(x);
  };
  return Float8LayerOf(weights.weight) != nullptr && is_known(weights.update.a) && is_known(weights.update.b);
}

kernels::Product Projection::Forward(const Tensor& x, bool keep_input) {
  const Factor input = matrix_.Input(x);
  if (keep_input && needs_input()) x_ = autograd::Saved(input.by_columns);
  kernels::Product product{input.by_rows, matrix_.Forward(), std::exchange(bias_, {})};
  if (low_rank_) {
    product.narrow_a = low_rank_->Narrowed(input);
    product.narrow_b = raw::Transpose(low_rank_->b());
  }
  return product;
}

Projection::Gradient Projection::Backward(autograd::Gradients& grads, const Tensor& grad,
                                          bool with_bias) const {
  const Factor out = matrix_.OutputGrad(grad, with_bias ? BiasGrad(grads) : kernels::Destination());
  return {out, low_rank_ ? low_rank_->NarrowGrad(out) : Tensor()};
}

kernels::Product Projection::InputGrad(const Gradient& grad) const {
  return {.a = grad.out.by_rows,
          .b = matrix_.Backward(),
          .narrow_a = grad.narrow,
          .narrow_b = low_rank_ ? low_rank_->a() : Tensor()};
}

void Projection::WriteWeightGrads(autograd::Gradients& grads, const Gradient& grad, const Tensor& x) const {
  const Tensor& input = x.defined() ? x : *x_;
  if (low_rank_) low_rank_->WriteGrads(grads, first_input_ + 2, input, grad.narrow, grad.out);
  grads.WriteLater(first_input_, [out = grad.out.by_columns, input](const kernels::Destination& into) {
    raw::MatmulInto(into, raw::Transpose(out), input);
  });
}

}  // namespace infini_train
