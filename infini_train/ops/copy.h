#pragma once

#include "infini_train/core/scalar.h"
#include "infini_train/core/tensor.h"

namespace infini_train {

// A contiguous copy.
Tensor Clone(const Tensor& x);
// These return `x` itself if it already is as asked.
Tensor Contiguous(const Tensor& x);
Tensor To(const Tensor& x, DType dtype);
Tensor To(const Tensor& x, Device device);

// Changes in place, which autograd cannot follow: with a tensor that requires a gradient, they are allowed
// only under NoGrad. `from` is converted and broadcast, and CopyInto also crosses devices.
void CopyInto(const Tensor& to, const Tensor& from);
void AddInto(const Tensor& to, const Tensor& from, double alpha = 1);
void Fill(const Tensor& x, Scalar value);

}  // namespace infini_train
