#pragma once

#include <vector>

#include "infini_train/core/tensor.h"

// Ops that rearrange elements. A negative `dim` counts from the end.
namespace infini_train {

// These are views: they share the memory of `x`.
Tensor Narrow(const Tensor& x, int dim, int64_t start, int64_t length);
std::vector<Tensor> Split(const Tensor& x, const std::vector<int64_t>& sizes, int dim);
Tensor Transpose(const Tensor& x, int dim0 = -2, int dim1 = -1);
Tensor Expand(const Tensor& x, const Shape& shape);

// A view where the strides allow one, else a copy. One size may be -1, to be worked out.
Tensor Reshape(const Tensor& x, const Shape& shape);

Tensor Cat(const std::vector<Tensor>& parts, int dim);

}  // namespace infini_train
