#pragma once

#include "infini_train/core/scalar.h"
#include "infini_train/core/view.h"
#include "infini_train/kernels/kernels.h"
#include "infini_train/kernels/map.h"

// Computation that autograd does not see: thin layers over the kernels that take any strides and empty
// tensors. The engine, the optimizers and the ops' forward and backward passes are written in these.
namespace infini_train::raw {

using kernels::Destination;

template <typename F>
void MapInto(const F& functor, const kernels::MapOperands<F>& operands) {
  if (operands[0].numel() > 0) kernels::map<F>(operands[0].device(), operands, functor);
}

// The functor's result in a new tensor of the inputs' common shape and dtype.
template <typename F, typename... Rest>
Tensor Map(const F& functor, const Tensor& first, const Rest&... rest) {
  CheckSameDevice(F::kName, {first, rest...});
  Shape shape = first.shape();
  ((shape = BroadcastShapes(F::kName, shape, rest.shape())), ...);
  // As in PyTorch, a floating tensor without dimensions does not widen a floating tensor with some.
  DType dtype = DType::kBool;
  for (const Tensor* input : {&first, &rest...}) {
    if (input->rank() > 0 || shape.rank() == 0) dtype = Promote(dtype, input->dtype());
  }
  if (!IsFloating(dtype)) {
    for (const Tensor* input : {&first, &rest...}) dtype = Promote(dtype, input->dtype());
  }
  INFINI_CHECK(IsFloating(dtype), "[{}] needs a floating tensor, not {}", F::kName, dtype);
  Tensor out = Tensor::Empty(shape, dtype, first.device());
  MapInto(functor, {out, first, rest...});
  return out;
}

// Converts, broadcasts and crosses devices as needed.
void Copy(const Tensor& to, const Tensor& from);
void Write(const Destination& to, const Tensor& from);
void Fill(const Tensor& x, Scalar value);
// The destination's tensor, ready to be added to.
Tensor Accumulator(const Destination& destination);

// A contiguous copy.
Tensor Clone(const Tensor& x, DType dtype, Device device);
// These copy only if they must.
Tensor Contiguous(const Tensor& x);
Tensor Cast(const Tensor& x, DType dtype);
Tensor Reshape(const Tensor& x, const Shape& shape);
// As a matrix whose columns are the last dimension.
Tensor Rows(const Tensor& x);

// Note [Mirrors]: under autocast, products read 16-bit weights while the optimizer keeps float32 ones. The
// 16-bit values live in a mirror of the weights' storage, which the optimizer writes in the same pass as
// the weights. Any other write changes the storage's version, and the next use casts again.
//
// Like Cast, but through the mirror for a parameter or a view of one.
Tensor CastWeight(const Tensor& x, DType dtype);
// The mirror's view of x, up to date or not; undefined if x has no mirror.
Tensor MirrorOf(const Tensor& x);

// Sums `x` over the dimensions along which `to` would broadcast to it.
void SumInto(const Destination& to, const Tensor& x);
// Adds the squares of all of `x` to the single value `sum`.
void AddSquares(const Tensor& sum, const Tensor& x);

// out = a b + bias, for matrices or for batches of them of one size. `out` has unit stride along its rows.
void MatmulInto(const Destination& out, const Tensor& a, const Tensor& b, const Tensor& bias = {});

}  // namespace infini_train::raw
