#include "infini_train/ops/feed_forward.h"

#include "infini_train/ops/elementwise.h"
#include "infini_train/ops/projection.h"

namespace infini_train {
namespace {

using autograd::Gradients;

// Both layers, and what backward needs from between them. In float8, nothing between them is ever wider.
class Network {
 public:
  Network(const Tensor& x, const LinearWeights& up, Activation activation, const LinearWeights& down,
          bool float8)
      : activation_(activation),
        up_("feed_forward", x, up, 1, float8),
        down_("feed_forward", x.Alias({0, up.weight.size(0) / (gated() ? 2 : 1)}, {0, 0}, 0), down,
              1 + Projection::kInputs, float8),
        memo_(NewHidden({x.shape().Without(-1).numel(), up.weight.size(0)}, DType::kFloat8E4M3, x.device())) {
  }

  void Forward(const Tensor& out, const Tensor& x) {
    const Tensor active = NewHidden(gated() ? Gates().shape() : memo_.shape(), memo_.dtype(), x.device());
    kernels::Float8Range* const active_range = float8() ? &down_.float8()->input : nullptr;
    kernels::Float8Range* const memo_range = float8() ? &up_.float8()->output : nullptr;
    const kernels::Product hidden = up_.Forward(raw::Rows(x));
    const auto keep_slopes = [&]<typename F>(F /*activation*/) {
      raw::MapProduct<kernels::WithSlope<F>>(
          {.outputs = {active, memo_}, .product = hidden, .ranges = {active_range, memo_range}});
    };
    if (activation_ == Activation::kGeluTanh) keep_slopes(kernels::GeluTanh());
    if (activation_ == Activation::kGelu) keep_slopes(kernels::Gelu());
    if (activation_ == Activation::kRelu) keep_slopes(kernels::Relu());
    if (gated()) {
      raw::MapProduct<kernels::SwiGluKeepingInputs>({.outputs = {active, Gates(), Values()},
                                                     .product = hidden,
                                                     .ranges = {active_range, memo_range, memo_range}});
    }
    // A gated network keeps so much that its activations are better made again.
    raw::ProductInto({out}, down_.Forward(active, /*keep_input=*/!gated()));
  }

  void Backward(Gradients& grads) const {
    const Projection::Gradient grad = up_.Backward(grads, HiddenGrad(grads), /*with_bias=*/gated());
    if (grads.Needs(0)) raw::ProductInto(grads.Into(0), up_.InputGrad(grad));
    up_.WriteWeightGrads(grads, grad);
  }

  DType dtype() const { return up_.dtype(); }

 private:
  // Gives the second layer its gradients, and returns that of the first layer's output.
  Tensor HiddenGrad(Gradients& grads) const {
    const Projection::Gradient grad = down_.Backward(grads, raw::Rows(grads.output()));
    Tensor hidden = NewHidden(memo_.shape(), DType::kFloat8E5M2, memo_.device());
    kernels::Float8Range* const range = float8() ? &up_.float8()->output_grad : nullptr;
    const Tensor active =
        gated() && down_.needs_input() ? NewHidden(Gates().shape(), memo_.dtype(), memo_.device()) : Tensor();
    if (gated()) {
      raw::MapProduct<kernels::SwiGluBackward>(
          {.outputs = {raw::Half(hidden, 0), raw::Half(hidden, 1), active},
           .product = down_.InputGrad(grad),
           .inputs = {Gates(), Values()},
           .ranges = {range, range, float8() && active.defined() ? &down_.float8()->input : nullptr}});
    } else {
      raw::MapProduct<kernels::Mul>({{hidden}, up_.BiasGrad(grads), down_.InputGrad(grad), {memo_}, {range}});
    }
    down_.WriteWeightGrads(grads, grad, active);
    return hidden;
  }

  Tensor NewHidden(const Shape& shape, DType in_float8, Device device) const {
    return float8() ? raw::EmptyFloat8(shape, in_float8, device) : Tensor::Empty(shape, dtype(), device);
  }
  Tensor Gates() const { return raw::Half(memo_, 0); }
  Tensor Values() const { return raw::Half(memo_, 1); }

  bool gated() const { return activation_ == Activation::kSwiGlu; }
  bool float8() const { return up_.float8() != nullptr; }

  Activation activation_;
  Projection up_, down_;
  Tensor memo_;  // The gates and values for SwiGLU, and the slopes for the others.
};

}  // namespace

Tensor Activate(const Tensor& x, Activation activation) {
  if (activation == Activation::kGeluTanh) return GeluTanh(x);
  if (activation == Activation::kGelu) return Gelu(x);
  return activation == Activation::kRelu ? Relu(x) : SwiGlu(x);
}

Tensor FeedForward(const Tensor& x, const LinearWeights& up, Activation activation,
                   const LinearWeights& down) {
  INFINI_CHECK(activation != Activation::kSwiGlu || up.weight.size(0) % 2 == 0,
               "[feed_forward] a weight of shape {} does not split into gates and values", up.weight.shape());
  Network network(x, up, activation, down,
                  x.numel() > 0 && Projection::AllowsFloat8(up) && Projection::AllowsFloat8(down));
  Tensor out = Tensor::Empty(x.shape().With(-1, down.weight.size(0)), network.dtype(), x.device());
  network.Forward(out, x);
  autograd::Record(
      "feed_forward",
      {x, up.weight, up.bias, up.update.a, up.update.b, down.weight, down.bias, down.update.a, down.update.b},
      {out}, [network = std::move(network)](Gradients& grads) { network.Backward(grads); });
  return out;
}

}  // namespace infini_train
