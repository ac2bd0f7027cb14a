#pragma once

#include <optional>

#include "infini_train/core/tensor.h"

// Namespace raw holds the operations that autograd does not see. Ops and kernels are made of them; models
// use their differentiable namesakes in ops/. The ones here only rearrange sizes and strides.
namespace infini_train::raw {

// `length` entries of dimension `dim`, from `start`.
Tensor Narrow(const Tensor& x, int dim, int64_t start, int64_t length);
// Entry `index` of dimension `dim`, which the result lacks.
Tensor Select(const Tensor& x, int dim, int64_t index);
// The first or second half of the last dimension.
inline Tensor Half(const Tensor& x, int which) {
  return raw::Narrow(x, -1, which * (x.size(-1) / 2), x.size(-1) / 2);
}
Tensor Transpose(const Tensor& x, int dim0 = -2, int dim1 = -1);
Tensor Expand(const Tensor& x, const Shape& shape);
// Nothing if the strides of `x` do not allow the shape without a copy. One size may be -1.
std::optional<Tensor> TryView(const Tensor& x, Shape shape);

}  // namespace infini_train::raw
