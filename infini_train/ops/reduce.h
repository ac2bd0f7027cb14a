#pragma once

#include "infini_train/core/tensor.h"

// Reductions of floating tensors. They accumulate in float32 or wider.
namespace infini_train {

Tensor Sum(const Tensor& x);
Tensor Sum(const Tensor& x, int dim, bool keep_dim = false);
Tensor Mean(const Tensor& x);
Tensor Mean(const Tensor& x, int dim, bool keep_dim = false);

}  // namespace infini_train
