#include "infini_train/ops/create.h"

#include "infini_train/kernels/generators.h"
#include "infini_train/kernels/kernels.h"
#include "infini_train/ops/copy.h"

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

Tensor Linspace(double first, double last, int64_t count, DType dtype, Device device) {
  const Tensor values = Tensor::Empty({count}, DType::kFloat64);
  auto* data = values.mutable_data<double>();
  for (int64_t i = 0; i < count; ++i) data[i] = std::lerp(first, last, i / std::max(count - 1.0, 1.0));
  return To(To(values, dtype), device);
}

Tensor Eye(int64_t size, DType dtype, Device device) {
  Tensor out = Zeros({size, size}, dtype, device);
  Fill(out.Alias({size}, {size + 1}, 0), 1);
  return out;
}

Tensor Normal(const Shape& shape, RandomKey key, double stddev, DType dtype, Device device) {
  INFINI_CHECK(IsFloating(dtype), "[normal] needs a floating dtype, not {}", dtype);
  return Generated(kernels::Normal{key, static_cast<float>(stddev)}, shape, dtype, device);
}

Tensor Uniform(const Shape& shape, RandomKey key, DType dtype, Device device) {
  INFINI_CHECK(IsFloating(dtype), "[uniform] needs a floating dtype, not {}", dtype);
  return Generated(kernels::Uniform{key}, shape, dtype, device);
}

Tensor RandomIntegers(const Shape& shape, RandomKey key, int64_t limit, Device device) {
  INFINI_CHECK(limit > 0, "[random_integers] needs a positive limit, not {}", limit);
  return Generated(kernels::Uniform{key, static_cast<uint64_t>(limit)}, shape, DType::kInt64, device);
}

Tensor RandomPermutation(int64_t count, RandomKey key, Device device) {
  const Tensor order = Arange(count);
  auto* data = order.mutable_data<int64_t>();
  for (int64_t i = 1; i < count; ++i) std::swap(data[i], data[key.Bits(i) % (i + 1)]);
  return To(order, device);
}

}  // namespace infini_train
