#pragma once

// Marks code that the CPU and GPU back ends share.
#ifdef __CUDACC__
#define INFINI_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define INFINI_HOST_DEVICE inline __attribute__((always_inline))
#endif

namespace infini_train {

// std::bit_cast, usable in device code.
template <typename To, typename From>
INFINI_HOST_DEVICE To BitCast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

}  // namespace infini_train
