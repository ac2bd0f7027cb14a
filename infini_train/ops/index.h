#pragma once

#include "infini_train/core/tensor.h"

// Ops that take indices from an int32 or int64 tensor. One that is negative or too large is an error, which a
// GPU reports at the next synchronization. Repeated indices give the same bits on each run.
namespace infini_train {

// out[i][j] = x[i][index[i][j]], for `dim` 1. In other dimensions, `index` may be smaller than `x`.
Tensor Gather(const Tensor& x, int dim, const Tensor& index);
// A copy of `x` with out[i][index[i][j]] = values[i][j], or += it. Of several values for one place, Scatter
// keeps the last.
Tensor Scatter(const Tensor& x, int dim, const Tensor& index, const Tensor& values);
Tensor ScatterAdd(const Tensor& x, int dim, const Tensor& index, const Tensor& values);

// The entries of `dim` that a vector of indices names.
Tensor IndexSelect(const Tensor& x, int dim, const Tensor& index);
// A copy of `x` with the entries of `values` added to those.
Tensor IndexAdd(const Tensor& x, int dim, const Tensor& index, const Tensor& values);

// A copy with `dim` reversed.
Tensor Flip(const Tensor& x, int dim);
// int64 (..., classes)
Tensor OneHot(const Tensor& ids, int64_t classes);

}  // namespace infini_train
