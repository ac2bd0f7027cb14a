#pragma once

#include <array>
#include <initializer_list>
#include <type_traits>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "infini_train/kernels/operand.h"

// Loads and stores through an Operand. A pack is either one element of any dtype, or kVector neighbours of
// a 16- or 32-bit float, moved in one aligned access.
namespace infini_train::kernels::cuda {

inline constexpr int kVector = 4;

template <int kWidth, typename T = float>
using Pack = std::array<T, kWidth>;

// Whether rows of `length` elements that start at these operands can be moved in vectors.
inline bool AllowVectors(int64_t length, std::initializer_list<Operand> operands) {
  bool allowed = length % kVector == 0;
  for (const Operand& operand : operands) {
    allowed &= Widen(operand.dtype) == DType::kFloat32 &&
               reinterpret_cast<uintptr_t>(operand.data) % (kVector * SizeOf(operand.dtype)) == 0;
  }
  return allowed;
}

// Two floats rounded to a 16-bit type, the first in the low half; and back.
template <typename T>
  requires(sizeof(T) == 2)
__device__ uint32_t Join(float low, float high) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return BitCast<uint32_t>(static_cast<__nv_bfloat162_raw>(__floats2bfloat162_rn(low, high)));
  } else {
    return BitCast<uint32_t>(static_cast<__half2_raw>(__floats2half2_rn(low, high)));
  }
}

template <typename T>
  requires(sizeof(T) == 2)
__device__ float2 Separate(uint32_t pair) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
  } else {
    return __half22float2(BitCast<__half2_raw>(pair));
  }
}

template <typename... Types, typename Body>
__device__ void Visit(TypeList<Types...> /*list*/, Operand operand, const Body& body) {
  ((operand.dtype == DTypeOf<Types>() ? body(static_cast<Types*>(operand.data)) : void()), ...);
}

// Out of line, because the choice among all dtypes would swell the kernels that unroll these.
template <typename T>
__device__ __noinline__ T LoadElement(Operand from, int64_t index) {
  T value = 0;
  Visit(AllTypes{}, from, [&](const auto* data) { value = Convert<T>(data[index]); });
  return value;
}

template <typename T>
__device__ __noinline__ void StoreElement(Operand to, int64_t index, T value) {
  Visit(AllTypes{}, to, [&]<typename To>(To* data) { data[index] = Convert<To>(value); });
}

// A load that has been issued. Converting is left to `values`, so that a thread can have several in
// flight before it waits for any. A null operand reads as zeros.
template <int kWidth, typename T = float>
class Fetch {
 public:
  Fetch() = default;
  __device__ Fetch(Operand from, int64_t index, bool /*broadcast*/ = false) {
    if (from) value_ = LoadElement<T>(from, index);
  }
  __device__ Pack<1, T> values(DType /*dtype*/) const { return {value_}; }

 private:
  T value_ = 0;
};

template <>
class Fetch<kVector, float> {
 public:
  Fetch() = default;
  // With `broadcast`, all of the pack is the one element at `index`.
  __device__ Fetch(Operand from, int64_t index, bool broadcast = false) {
    if (!from) return;
    const auto* wide = static_cast<const uint32_t*>(from.data) + index;
    const auto* narrow = static_cast<const uint16_t*>(from.data) + index;
    if (broadcast) {
      const uint32_t word = from.dtype == DType::kFloat32 ? *wide : *narrow * 0x10001U;
      bits_ = {word, word, word, word};
    } else if (from.dtype == DType::kFloat32) {
      bits_ = *reinterpret_cast<const uint4*>(wide);
    } else {
      const uint2 words = *reinterpret_cast<const uint2*>(narrow);
      bits_.x = words.x;
      bits_.y = words.y;
    }
  }

  __device__ Pack<kVector> values(DType dtype) const {
    if (dtype == DType::kFloat32) return BitCast<Pack<kVector>>(bits_);
    return dtype == DType::kBFloat16 ? Widened<BFloat16>() : Widened<Float16>();
  }

 private:
  template <typename T>
  __device__ Pack<kVector> Widened() const {
    const float2 first = Separate<T>(bits_.x);
    const float2 second = Separate<T>(bits_.y);
    return {first.x, first.y, second.x, second.y};
  }

  uint4 bits_ = {};
};

// Starts bringing the memory of a later load into the L2 cache.
__device__ inline void Prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

template <int kWidth>
__device__ Pack<kWidth> Load(Operand from, int64_t index) {
  return Fetch<kWidth>(from, index).values(from.dtype);
}

// These do nothing for a null operand.
template <typename T>
__device__ void Store(Operand to, int64_t index, const Pack<1, T>& value) {
  if (to) StoreElement(to, index, value[0]);
}

__device__ inline void Store(Operand to, int64_t index, const Pack<kVector>& v) {
  if (!to) return;
  if (to.dtype == DType::kFloat32) {
    *reinterpret_cast<float4*>(static_cast<float*>(to.data) + index) = {v[0], v[1], v[2], v[3]};
  } else {
    *reinterpret_cast<uint2*>(static_cast<uint16_t*>(to.data) + index) =
        to.dtype == DType::kBFloat16 ? uint2{Join<BFloat16>(v[0], v[1]), Join<BFloat16>(v[2], v[3])}
                                     : uint2{Join<Float16>(v[0], v[1]), Join<Float16>(v[2], v[3])};
  }
}

// The GPU computes in float32 only.
inline void CheckFloat32(DType dtype, std::string_view op) {
  INFINI_CHECK(Widen(dtype) == DType::kFloat32, "[{}] does not support {} on this device", op, dtype);
}

}  // namespace infini_train::kernels::cuda
