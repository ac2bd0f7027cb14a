#pragma once

#include "infini_train/core/random.h"
#include "infini_train/core/scalar.h"
#include "infini_train/core/tensor.h"

namespace infini_train {

Tensor Full(const Shape& shape, Scalar value, DType dtype = DType::kFloat32, Device device = {});
Tensor Zeros(const Shape& shape, DType dtype = DType::kFloat32, Device device = {});
Tensor Ones(const Shape& shape, DType dtype = DType::kFloat32, Device device = {});
// 0, 1, ..., count - 1
Tensor Arange(int64_t count, DType dtype = DType::kInt64, Device device = {});
// Normally distributed around zero. A key gives the same values on every device.
Tensor Normal(const Shape& shape, RandomKey key, double stddev = 1, DType dtype = DType::kFloat32,
              Device device = {});

}  // namespace infini_train
