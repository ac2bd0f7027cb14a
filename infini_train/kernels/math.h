#pragma once

#include <cmath>
#include <cstdint>

#include "infini_train/core/host_device.h"

// Scalar functions for kernels. The float versions are a few instructions on a GPU, and free of calls
// and branches on a CPU, so that loops over them vectorise.
namespace infini_train::kernels::math {

inline constexpr float kLn2 = 0.6931471805599453F;
inline constexpr float kLog2E = 1.4426950408889634F;

// For integers too.
INFINI_HOST_DEVICE bool IsNan(auto x) { return x != x; }  // NOLINT(misc-redundant-expression)

// c0 + x (c1 + x (c2 + ...))
template <typename... Rest>
INFINI_HOST_DEVICE float Polynomial(float x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return c0;
  } else {
    return std::fma(Polynomial(x, rest...), x, c0);
  }
}

#ifdef __CUDACC__
// These two are single instructions, right to about two units in the last place.
__device__ inline float Exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ inline float Reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
#endif

INFINI_HOST_DEVICE double Exp(double x) { return std::exp(x); }

// Results below 2e-38 may be flushed to zero: subnormals would slow all that follows.
INFINI_HOST_DEVICE float Exp(float x) {
#ifdef __CUDA_ARCH__
  return Exp2(x * kLog2E);
#else
  // e^x = 2^n e^r with |r| <= ln(2)/2. Adding 1.5 * 2^23 rounds, and leaves n in the low bits.
  const float limited = x > 89.0F ? 89.0F : x;
  const float shifted = std::fma(limited, kLog2E, 0x1.8p23F);
  const float n = shifted - 0x1.8p23F;
  const float r = std::fma(n, 1.9046543e-9F, std::fma(n, -kLn2, limited));  // The constant mends kLn2.
  const float series =
      Polynomial(r, 2.0F, 2.0F, 1.0F, 1.0F / 3, 1.0F / 12, 1.0F / 60, 1.0F / 360, 1.0F / 2520);
  const auto half_power = BitCast<float>((BitCast<uint32_t>(shifted) + 126) << 23);  // 2^128 is no float.
  return x < -86.8F ? 0.0F : series * half_power;
#endif
}

INFINI_HOST_DEVICE double Sigmoid(double x) { return 1 / (1 + Exp(-x)); }

INFINI_HOST_DEVICE float Sigmoid(float x) {
#ifdef __CUDA_ARCH__
  return Reciprocal(1 + Exp(-x));
#else
  return 1 / (1 + Exp(-x));
#endif
}

}  // namespace infini_train::kernels::math
