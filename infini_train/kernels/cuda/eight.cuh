#pragma once

#include "infini_train/kernels/cuda/float8.cuh"

namespace infini_train::kernels::cuda {

// Neighbouring values of a 16-bit or float8 matrix, which move in one access.
template <typename T>
struct Eight {
  using Bits = std::conditional_t<sizeof(T) == 1, uint2, uint4>;

  __device__ static Eight At(const void* matrix, int64_t offset) {
    return {*reinterpret_cast<const Bits*>(static_cast<const T*>(matrix) + offset)};
  }
  // Rounds `at(0)` to `at(7)`.
  __device__ static Eight Of(const auto& at) {
    if constexpr (sizeof(T) == 1) {
      return {{JoinFour<T>(at(0), at(1), at(2), at(3)), JoinFour<T>(at(4), at(5), at(6), at(7))}};
    } else {
      return {{Join<T>(at(0), at(1)), Join<T>(at(2), at(3)), Join<T>(at(4), at(5)), Join<T>(at(6), at(7))}};
    }
  }

  // Without a branch, which would keep the compiler from overlapping the work on either side of it.
  __device__ void StoreIf(bool condition, T* to) const {
    if constexpr (sizeof(T) == 1) {
      asm volatile(
          "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.b32 [%1], {%2, %3}; }" ::"r"(int{condition}),
          "l"(to), "r"(bits.x), "r"(bits.y));
    } else {
      asm volatile(
          "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(
              int{condition}),
          "l"(to), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w));
    }
  }
  __device__ Pack<8> values() const {
    const auto words = BitCast<Pack<2 * sizeof(T), uint32_t>>(bits);
    Pack<8> all;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 pair =
          Separate<T>(sizeof(T) == 1 ? words[i / 2] >> (i % 2 * 16) : words[i % words.size()]);
      all[2 * i] = pair.x;
      all[2 * i + 1] = pair.y;
    }
    return all;
  }

  Bits bits;
};

}  // namespace infini_train::kernels::cuda
