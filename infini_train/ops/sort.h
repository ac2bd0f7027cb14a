#pragma once

#include "infini_train/core/tensor.h"

// Ops that order the values along a dimension. NaN counts as the largest, and equal values keep their order.
namespace infini_train {

struct Indexed {
  Tensor values;
  Tensor indices;  // int64: where along the dimension each value came from
};

Indexed Sort(const Tensor& x, int dim = -1, bool descending = false);
Tensor Argsort(const Tensor& x, int dim = -1, bool descending = false);
// The `k` largest, or smallest, in order.
Indexed Topk(const Tensor& x, int64_t k, int dim = -1, bool largest = true);

// Amax or Amin with its index. The first of equal extremes gets the whole gradient.
Indexed Max(const Tensor& x, int dim, bool keep_dim = false);
Indexed Min(const Tensor& x, int dim, bool keep_dim = false);

}  // namespace infini_train
