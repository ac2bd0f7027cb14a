#pragma once

#include <cstdint>

#include "infini_train/core/dtype.h"

namespace infini_train {

// An 8-bit float. Conversion rounds to nearest even, and stops at the largest finite value.
template <int kFractionBits, uint32_t kLargestCode>
struct Float8 {
  static constexpr uint32_t kBias = (64 >> kFractionBits) - 1;
  static constexpr int kShift = 23 - kFractionBits;

  uint8_t bits;

  Float8() = default;
  explicit Float8(float value) {
    const auto wide = BitCast<uint32_t>(value);
    const uint32_t size = wide & 0x7fffffff;
    const uint32_t normal =
        (size - ((127 - kBias) << 23) + (1U << (kShift - 1)) - 1 + ((size >> kShift) & 1)) >> kShift;
    // Floats just above this one are as far apart as the subnormals, so adding it does their rounding.
    constexpr uint32_t kAnchor = (128 - kBias + kShift) << 23;
    const uint32_t subnormal = BitCast<uint32_t>(BitCast<float>(size) + BitCast<float>(kAnchor)) - kAnchor;
    const uint32_t code = size < ((128 - kBias) << 23) ? subnormal : normal;
    bits = ((wide >> 24) & 0x80) | (size > 0x7f800000 ? 0x7f : code < kLargestCode ? code : kLargestCode);
  }
  explicit operator float() const {
    const uint32_t code = bits & 0x7fU;
    const auto finite =
        BitCast<uint32_t>(BitCast<float>(code << kShift) * BitCast<float>((254 - kBias) << 23));
    return BitCast<float>((bits & 0x80U) << 24 | (code > kLargestCode ? 0x7fc00000 : finite));
  }
};

using Float8E4M3 = Float8<3, 0x7e>;  // Up to 448: for weights and activations.
using Float8E5M2 = Float8<2, 0x7b>;  // Up to 57344: for gradients, which need range more than precision.

// clang-format off
template <> constexpr DType DTypeOf<Float8E4M3>() { return DType::kFloat8E4M3; }
template <> constexpr DType DTypeOf<Float8E5M2>() { return DType::kFloat8E5M2; }
// clang-format on

using Float8Types = TypeList<Float8E4M3, Float8E5M2>;

}  // namespace infini_train
