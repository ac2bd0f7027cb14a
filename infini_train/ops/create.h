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
// `count` values from `first` to `last`, evenly spaced.
Tensor Linspace(double first, double last, int64_t count, DType dtype = DType::kFloat32, Device device = {});
Tensor Eye(int64_t size, DType dtype = DType::kFloat32, Device device = {});

// With the shape, dtype and device of `x`.
inline Tensor FullLike(const Tensor& x, Scalar value) {
  return Full(x.shape(), value, x.dtype(), x.device());
}
inline Tensor ZerosLike(const Tensor& x) { return FullLike(x, 0); }
inline Tensor OnesLike(const Tensor& x) { return FullLike(x, 1); }

// A key gives the same random values on every device.
// Normally distributed around zero.
Tensor Normal(const Shape& shape, RandomKey key, double stddev = 1, DType dtype = DType::kFloat32,
              Device device = {});
// In [0, 1).
Tensor Uniform(const Shape& shape, RandomKey key, DType dtype = DType::kFloat32, Device device = {});
// int64 in [0, limit).
Tensor RandomIntegers(const Shape& shape, RandomKey key, int64_t limit, Device device = {});
// Arange(count), shuffled.
Tensor RandomPermutation(int64_t count, RandomKey key, Device device = {});

}  // namespace infini_train
