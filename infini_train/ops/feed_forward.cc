#include "infini_train/ops/feed_forward.h"

#include "infini_train/autograd/graph.h"
#include "infini_train/kernels/mapped_product.h"
#include "infini_train/ops/elementwise.h"
#include "infini_train/ops/linear.h"

namespace infini_train {
namespace {

using autograd::Gradients;
using autograd::Saved;

// Returns activation(x weightᵀ + bias), and fills `memo` with what backward needs of its input: the gates
// and values for SwiGLU, and the slopes for the others.
Tensor ActivatedLinear(const Tensor& memo, const Tensor& x, const Tensor& weight, const Tensor& bias,
                       Activation activation) {
  const bool gated = activation == Activation::kSwiGlu;
  Tensor active = x.NewEmpty(gated ? raw::Half(memo, 0).shape() : memo.shape());
  const auto run = [&]<typename F>(F /*functor*/, const std::array<Tensor, kernels::kOutputs<F>>& outputs) {
    kernels::mapped_product<F>(x.device(),
                               {.outputs = outputs, .a = x, .b = raw::Transpose(weight), .bias = bias});
  };
  if (gated) run(kernels::SwiGluKeepingInputs(), {active, raw::Half(memo, 0), raw::Half(memo, 1)});
  if (activation == Activation::kGeluTanh) run(kernels::WithSlope<kernels::GeluTanh>(), {active, memo});
  if (activation == Activation::kGelu) run(kernels::WithSlope<kernels::Gelu>(), {active, memo});
  if (activation == Activation::kRelu) run(kernels::WithSlope<kernels::Relu>(), {active, memo});
  return active;
}

// Gives the second layer and the first one's bias their gradients, and returns that of the first layer's
// output. A gated network keeps so much that it has no `active`: that is made again here.
Tensor SecondLayerBackward(Gradients& grads, const Tensor& memo, Tensor active, const Tensor& weight) {
  const Tensor grad = raw::Rows(grads.output());
  Tensor hidden_grad = memo.NewEmpty(memo.shape());
  if (active.defined()) {
    kernels::mapped_product<kernels::Mul>(grad.device(),
                                          {{hidden_grad}, grads.Into(2), grad, weight, {}, {memo}});
  } else {
    if (grads.Needs(3)) active = memo.NewEmpty(raw::Half(memo, 0).shape());
    kernels::mapped_product<kernels::SwiGluBackward>(
        grad.device(), {.outputs = {raw::Half(hidden_grad, 0), raw::Half(hidden_grad, 1), active},
                        .a = grad,
                        .b = weight,
                        .inputs = {raw::Half(memo, 0), raw::Half(memo, 1)}});
    grads.Add(2, hidden_grad);
  }
  if (grads.Needs(3)) raw::MatmulInto(grads.Into(3), raw::Transpose(grad), active);
  grads.Add(4, grad);
  return hidden_grad;
}

}  // namespace

Tensor Activate(const Tensor& x, Activation activation) {
  if (activation == Activation::kGeluTanh) return GeluTanh(x);
  if (activation == Activation::kGelu) return Gelu(x);
  return activation == Activation::kRelu ? Relu(x) : SwiGlu(x);
}

Tensor FeedForward(const Tensor& x, const LinearWeights& up, Activation activation,
                   const LinearWeights& down) {
  const bool gated = activation == Activation::kSwiGlu;
  const DType dtype = CheckLinear("feed_forward", x, up.weight, up.bias);
  INFINI_CHECK(!gated || up.weight.size(0) % 2 == 0,
               "[feed_forward] a weight of shape {} does not split into gates and values", up.weight.shape());
  const Tensor rows = raw::Rows(raw::Cast(x, dtype));
  const Tensor up_matrix = raw::CastWeight(up.weight, dtype);
  const Tensor up_bias = up.bias.defined() ? raw::CastWeight(up.bias, dtype) : up.bias;
  const Tensor memo = rows.NewEmpty({rows.size(0), up.weight.size(0)});
  const Tensor active = ActivatedLinear(memo, rows, up_matrix, up_bias, activation);

  CheckLinear("feed_forward", active, down.weight, down.bias);
  const Tensor down_matrix = raw::CastWeight(down.weight, dtype);
  Tensor out = rows.NewEmpty(x.shape().With(-1, down.weight.size(0)));
  raw::MatmulInto({raw::Rows(out)}, active, raw::Transpose(down_matrix), down.bias);

  autograd::Record("feed_forward", {x, up.weight, up.bias, down.weight, down.bias}, {out},
                   [memo, active = gated ? Tensor() : active, x = Saved(rows), up = Saved(up_matrix),
                    down = Saved(down_matrix)](Gradients& grads) {
                     LinearBackward(grads, SecondLayerBackward(grads, memo, active, *down), *x, *up);
                   });
  return out;
}

}  // namespace infini_train
