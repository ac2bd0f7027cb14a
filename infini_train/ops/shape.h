#pragma once

#include <cstdint>
#include <vector>

#include "infini_train/core/scalar.h"
#include "infini_train/core/tensor.h"

// Ops that rearrange elements. A negative `dim` counts from the end.
namespace infini_train {

// These are views: they share the memory of `x`.
Tensor Narrow(const Tensor& x, int dim, int64_t start, int64_t length);
// Python's x[index] and x[start:stop:step] along `dim`. The step is positive.
Tensor Select(const Tensor& x, int dim, int64_t index);
Tensor Slice(const Tensor& x, int dim, int64_t start, int64_t stop = INT64_MAX, int64_t step = 1);
// Of the last two dimensions. A positive offset lies above the main diagonal.
Tensor Diagonal(const Tensor& x, int64_t offset = 0);
Tensor Transpose(const Tensor& x, int dim0 = -2, int dim1 = -1);
Tensor Permute(const Tensor& x, const std::vector<int>& dims);
// A size of -1 keeps that of `x`.
Tensor Expand(const Tensor& x, const Shape& shape);
Tensor Unsqueeze(const Tensor& x, int dim);
// Drops `dim` if its size is 1, or all dimensions of size 1.
Tensor Squeeze(const Tensor& x, int dim);
Tensor Squeeze(const Tensor& x);

// So are the pieces that these return.
std::vector<Tensor> Split(const Tensor& x, const std::vector<int64_t>& sizes, int dim);
// At most `count` pieces of one size, but for a smaller last one.
std::vector<Tensor> Chunk(const Tensor& x, int64_t count, int dim = 0);
// Each entry of `dim`, without that dimension.
std::vector<Tensor> Unbind(const Tensor& x, int dim = 0);

// A view where the strides allow one, else a copy. One size may be -1, to be worked out.
Tensor Reshape(const Tensor& x, const Shape& shape);
// Likewise, with the dimensions from `first` to `last` as one.
Tensor Flatten(const Tensor& x, int first = 0, int last = -1);

// These copy.
Tensor Cat(const std::vector<Tensor>& parts, int dim = 0);
Tensor Stack(const std::vector<Tensor>& parts, int dim = 0);
// The whole of `x`, so many times along each dimension. More counts than dimensions add leading ones.
Tensor Repeat(const Tensor& x, const Shape& counts);
Tensor Roll(const Tensor& x, int64_t shift, int dim);
// `amounts` come in pairs, before and after, from the last dimension backwards. A negative one crops.
Tensor Pad(const Tensor& x, const std::vector<int64_t>& amounts, Scalar value = 0);

}  // namespace infini_train
