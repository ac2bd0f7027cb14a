#pragma once

#include <cuda_fp8.h>

#include "infini_train/kernels/cuda/pack.cuh"
#include "infini_train/kernels/cuda/reduce.cuh"
#include "infini_train/kernels/float8.h"

// Reading and writing float8 matrices: see Note [Float8].
namespace infini_train::kernels::cuda {

template <typename T>
inline constexpr __nv_fp8_interpretation_t kFloat8Format =
    std::is_same_v<T, Float8E4M3> ? __NV_E4M3 : __NV_E5M2;

// Join and Separate for a pair of codes, in the low half of a word.
template <typename T>
  requires(sizeof(T) == 1)
__device__ uint32_t Join(float low, float high) {
  return __nv_cvt_float2_to_fp8x2({low, high}, __NV_SATFINITE, kFloat8Format<T>);
}

template <typename T>
  requires(sizeof(T) == 1)
__device__ float2 Separate(uint32_t pair) {
  return __half22float2(__nv_cvt_fp8x2_to_halfraw2(pair, kFloat8Format<T>));
}

template <typename T>
__device__ uint32_t JoinFour(float a, float b, float c, float d) {
  return Join<T>(a, b) | Join<T>(c, d) << 16;
}

inline const float* UnitOfInput(const Tensor& x) {
  return IsFloat8(x.dtype()) ? raw::UnitOf(x).data<float>() : nullptr;
}
inline float* UnitOfOutput(const Tensor& x) {
  return x.defined() && IsFloat8(x.dtype()) ? raw::UnitOf(x).mutable_data<float>() : nullptr;
}

// A Float8Range's state.
struct RangeState {
  static RangeState* Of(const Tensor& state) { return static_cast<RangeState*>(Operand::Output(state).data); }

  // Called by a whole warp, each lane with the largest size that it has met. Sizes order as their bits do,
  // and a maximum is the same in any order. Warps that have nothing to add to `known` spare the atomic.
  __device__ void Note(float size, float known = 0) {
    const uint32_t bits = __reduce_max_sync(kAllLanes, __float_as_uint(size));
    if (threadIdx.x % kWarpSize == 0 && bits > __float_as_uint(known))
      atomicMax(reinterpret_cast<uint32_t*>(&seen), bits);
  }

  float peak;
  float seen;
};

}  // namespace infini_train::kernels::cuda
