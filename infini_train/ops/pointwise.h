#pragma once

#include "infini_train/autograd/graph.h"
#include "infini_train/kernels/functions.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/ops/tensor_or_scalar.h"

// What the elementwise ops are made of.
namespace infini_train::pointwise {

// `dtype`, or float32 in place of one that is not floating.
constexpr DType Floating(DType dtype) { return IsFloating(dtype) ? dtype : DType::kFloat32; }

// Note [Channels last]: images are (batch, channels, height, width), as in PyTorch, but convolutions are
// fastest with the channels innermost in memory. Their results have such strides, and elementwise ops and
// pooling keep them, so that a network rearranges nothing between its layers.
bool IsChannelsLast(const Tensor& x);
// Views of an image as (batch, height, width, channels), and back.
Tensor ChannelsToBack(const Tensor& x);
Tensor ChannelsToFront(const Tensor& x);

// The functor's result, unrecorded, in a new tensor of the inputs' common shape.
template <typename F, typename... Rest>
Tensor Compute(const F& functor, DType dtype, const Tensor& first, const Rest&... rest) {
  CheckSameDevice(F::kName, {first, rest...});
  Shape shape = first.shape();
  ((shape = BroadcastShapes(F::kName, shape, rest.shape())), ...);
  const auto leads = [&](const Tensor& x) { return IsChannelsLast(x) && x.shape() == shape; };
  if (shape.rank() != 4 || !(leads(first) || ... || leads(rest))) {
    Tensor out = Tensor::Empty(shape, dtype, first.device());
    raw::MapInto(functor, {out, first, rest...});
    return out;
  }
  const auto turned = [&](const Tensor& x) { return ChannelsToBack(raw::Expand(x, shape)); };
  const Tensor out = Tensor::Empty({shape[0], shape[2], shape[3], shape[1]}, dtype, first.device());
  raw::MapInto(functor, {out, turned(first), turned(rest)...});
  return ChannelsToFront(out);
}

// The argument's own tensor, or its number as a `dtype` tensor without dimensions.
Tensor AsTensor(const TensorOrScalar& x, DType dtype, Device device);
// The same for both, on the device of either. Numbers keep all the precision that `dtype` is computed in.
std::pair<Tensor, Tensor> AsTensors(const TensorOrScalar& a, const TensorOrScalar& b, DType dtype);

template <typename F>
Tensor Unary(const Tensor& x) {
  Tensor out = Compute(F(), kernels::kTakesIntegers<F> ? x.dtype() : Floating(x.dtype()), x);
  if (!autograd::IsRecording({&x, 1})) return out;
  autograd::Node::Attach(F::kName, {&x, 1}, {&out, 1}, [x = autograd::Saved(x)](autograd::Gradients& grads) {
    grads.Add(0, Compute(kernels::Chain<F>(), x->dtype(), grads.output(), *x));
  });
  return out;
}

template <typename F>
Tensor Binary(const TensorOrScalar& first, const TensorOrScalar& second, DType dtype) {
  const auto [a, b] = AsTensors(first, second, dtype);
  Tensor out = Compute(F(), dtype, a, b);
  if (!autograd::IsRecording({a, b})) return out;
  autograd::Record(F::kName, {a, b}, {out},
                   [a = autograd::Saved(a), b = autograd::Saved(b)](autograd::Gradients& grads) {
                     const Tensor& grad = grads.output();
                     if (grads.Needs(0))
                       grads.Add(0, Compute(kernels::Partial<F, 0>(), grad.dtype(), grad, *a, *b));
                     if constexpr (kernels::kSlopes<F> == 2) {
                       if (grads.Needs(1))
                         grads.Add(1, Compute(kernels::Partial<F, 1>(), grad.dtype(), grad, *a, *b));
                     }
                   });
  return out;
}

template <typename F>
Tensor Binary(const TensorOrScalar& a, const TensorOrScalar& b) {
  const DType dtype = ResultDType({a, b});
  return Binary<F>(a, b, kernels::kTakesIntegers<F> ? dtype : Floating(dtype));
}

}  // namespace infini_train::pointwise
