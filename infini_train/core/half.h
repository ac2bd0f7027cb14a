#pragma once

#include <cstdint>

#include "infini_train/core/host_device.h"

namespace infini_train {

// The 16-bit floats are storage formats: they convert to and from float, rounding to nearest even, and
// arithmetic happens in float. The conversions have no branches, so loops over them vectorise.

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  INFINI_HOST_DEVICE explicit BFloat16(float value) {
    const auto wide = BitCast<uint32_t>(value);
    const uint32_t rounded = (wide + 0x7fff + ((wide >> 16) & 1)) >> 16;
    bits = (wide & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : rounded;  // Rounding would turn some NaNs to 0.
  }
  INFINI_HOST_DEVICE explicit operator float() const { return BitCast<float>(uint32_t{bits} << 16); }
};

struct Float16 {
  uint16_t bits;

  Float16() = default;
  INFINI_HOST_DEVICE explicit Float16(float value) {
    const auto wide = BitCast<uint32_t>(value);
    const uint32_t size = wide & 0x7fffffff;
    const uint32_t normal = (size - (112U << 23) + 0xfff + ((size >> 13) & 1)) >> 13;
    // Floats just above 0.5 are 2^-24 apart, as subnormal halves are, so this addition does the rounding.
    const uint32_t subnormal = BitCast<uint32_t>(BitCast<float>(size) + 0.5F) - BitCast<uint32_t>(0.5F);
    const uint32_t finite = size < (113U << 23) ? subnormal : normal;
    const uint32_t special = size > 0x7f800000 ? 0x7e00 : 0x7c00;
    bits = ((wide >> 16) & 0x8000) | (size >= (143U << 23) ? special : finite);
  }
  INFINI_HOST_DEVICE explicit operator float() const {
    const uint32_t size = (bits & 0x7fffU) << 13;
    const auto finite = BitCast<uint32_t>(BitCast<float>(size) * 0x1p112F);
    return BitCast<float>((bits & 0x8000U) << 16 | (size >= (31U << 23) ? size | 0x7f800000 : finite));
  }
};

}  // namespace infini_train
