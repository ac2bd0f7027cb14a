#pragma once

#include <cmath>
#include <ostream>
#include <vector>

#include <gtest/gtest.h>

#include "infini_train/ops/ops.h"

namespace infini_train {

inline void PrintTo(const Shape& shape, std::ostream* out) { *out << ToString(shape); }
inline void PrintTo(Device device, std::ostream* out) { *out << ToString(device); }

inline Tensor Floats(const std::vector<float>& values, Device device = {}) {
  return Tensor::FromVector(values, {std::ssize(values)}, device);
}

inline Tensor RandomIds(const Shape& shape, int64_t limit, uint64_t seed, Device device = {}) {
  std::vector<int64_t> ids(shape.numel());
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = RandomKey(seed).Bits(i) % limit;
  return Tensor::FromVector(ids, shape, device);
}

// |actual - expected| / |expected| over all elements. NaN, which passes no bound, if the shapes differ.
inline double RelativeError(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) return NAN;
  const NoGrad no_grad;
  const auto exact = [](const Tensor& x) { return To(To(x, Device::Cpu()), DType::kFloat64); };
  const auto norm = [](const Tensor& x) { return std::sqrt(Sum(x * x).Item<double>()); };
  const double error = norm(exact(actual) - exact(expected));
  return error == 0 ? 0 : error / norm(exact(expected));
}

#define SKIP_WITHOUT(device) \
  if (DeviceCount((device).type) == 0) GTEST_SKIP() << "no " << ToString(device) << " device"

// A fixture whose tests run on the CPU and, if there is one, on the GPU: see RUN_ON_EACH_DEVICE.
class DeviceTest : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override { SKIP_WITHOUT(device()); }
  static Device device() { return GetParam(); }
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name.
#define RUN_ON_EACH_DEVICE(Suite)                                                   \
  using Suite = DeviceTest;                                                         \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(Device::Cpu(), Device::Cuda()), \
                           [](const auto& test) { return test.param == Device::Cpu() ? "cpu" : "cuda"; })
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace infini_train
