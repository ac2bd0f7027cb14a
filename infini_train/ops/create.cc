#include "infini_train/ops/create.h"

#include "infini_train/kernels/generators.h"
#include "infini_train/kernels/kernels.h"

namespace infini_train {
namespace {

template <typename Generator>
Tensor Generated(const Generator& generator, const Shape& shape, DType dtype, Device device) {
  Tensor out = Tensor::Empty(shape, dtype, device);
  if (out.numel() > 0) kernels::generate<Generator>(device, out, generator);
  return out;
}

}  // namespace

Tensor Full(const Shape& shape, Scalar value, DType dtype, Device device) {
  return Generated(kernels::Constant{value}, shape, dtype, device);
}

Tensor Zeros(const Shape& shape, DType dtype, Device device) { return Full(shape, 0, dtype, device); }

Tensor Ones(const Shape& shape, DType dtype, Device device) { return Full(shape, 1, dtype, device); }

Tensor Arange(int64_t count, DType dtype, Device device) {
  return Generated(kernels::Iota{}, {count}, dtype, device);
}

Tensor Normal(const Shape& shape, RandomKey key, double stddev, DType dtype, Device device) {
  INFINI_CHECK(IsFloating(dtype), "[normal] needs a floating dtype, not {}", dtype);
  return Generated(kernels::Normal{key, static_cast<float>(stddev)}, shape, dtype, device);
}

}  // namespace infini_train
