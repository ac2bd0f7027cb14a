#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#include "infini_train/core/random.h"
#include "infini_train/core/scalar.h"
#include "infini_train/kernels/math.h"

// Functors that give an element from its index alone, for every back end.
namespace infini_train::kernels {

struct Constant {
  static constexpr std::string_view kName = "fill";
  Scalar value;
  template <typename T>
  INFINI_HOST_DEVICE T At(int64_t /*index*/) const {
    return value.As<T>();
  }
};

struct Iota {
  static constexpr std::string_view kName = "arange";
  template <typename T>
  INFINI_HOST_DEVICE T At(int64_t index) const {
    return Convert<T>(index);
  }
};

// Box and Muller's transform. The logarithm and sine are spelled out in exactly rounded operations,
// because libraries' versions differ in the last bit, and every device must draw the same weights.
struct Normal {
  static constexpr std::string_view kName = "normal";
  RandomKey key;
  float stddev;

  template <typename T>
  INFINI_HOST_DEVICE T At(int64_t index) const {
    const uint64_t bits = key.Bits(index);
    const auto draw = static_cast<float>(static_cast<int32_t>(bits >> 33) | 1);  // Uniform in (0, 2^31].
    const auto turn = static_cast<float>(static_cast<int32_t>(bits));            // Uniform in [-2^31, 2^31].
    const float radius = std::sqrt(std::fabs(2 * LogOfFraction(draw)));
    return Convert<T>(radius * Sine(turn * (1.5707963267948966F * 0x1p-31F)) * stddev);
  }

 private:
  // ln(x / 2^31): the exponent, and a series in (m - 1) / (m + 1) for the mantissa m near 1.
  INFINI_HOST_DEVICE static float LogOfFraction(float x) {
    const int32_t exponent = (BitCast<int32_t>(x) - BitCast<int32_t>(0.70710678F)) >> 23;
    const auto mantissa = BitCast<float>(BitCast<int32_t>(x) - exponent * (1 << 23));
    const float s = (mantissa - 1) / (mantissa + 1);
    const float series = math::Polynomial(s * s, 2.0F, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9);
    return std::fma(s, series, static_cast<float>(exponent - 31) * math::kLn2);
  }

  // For |x| <= pi / 2.
  INFINI_HOST_DEVICE static float Sine(float x) {
    return x * math::Polynomial(x * x, 1.0F, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880,
                                -1.0F / 39916800);
  }
};

// Floats in [0, 1), with as many bits as T holds, so that none rounds up to 1; or integers in [0, limit).
struct Uniform {
  static constexpr std::string_view kName = "uniform";
  RandomKey key;
  uint64_t limit = 1;

  template <typename T>
  INFINI_HOST_DEVICE T At(int64_t index) const {
    constexpr DType kType = DTypeOf<T>();
    if constexpr (!IsFloating(kType)) {
      return Convert<T>(static_cast<int64_t>(__uint128_t{key.Bits(index)} * limit >> 64));
    } else if constexpr (kType == DType::kFloat64) {
      return key.Uniform(index);
    } else {
      constexpr int kBits = kType == DType::kFloat32 ? 24 : kType == DType::kFloat16 ? 11 : 8;
      return Convert<T>(static_cast<float>(static_cast<int32_t>(key.Bits(index) >> (64 - kBits))) /
                        (1 << kBits));
    }
  }
};

using Generators = TypeList<Constant, Iota, Normal, Uniform>;

}  // namespace infini_train::kernels
