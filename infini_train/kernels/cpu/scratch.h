#pragma once

#include <cstdint>
#include <memory_resource>

#include "infini_train/kernels/cpu/matrix.h"

namespace infini_train::kernels::cpu {

// Uninitialised memory for one task. A thread has one Scratch at a time, and each reuses the addresses of the
// last, which are still in its cache.
class Scratch {
 public:
  Scratch();

  template <typename T>
  T* New(int64_t count) {
    return static_cast<T*>(memory_.allocate(count * sizeof(T), kCacheLine));
  }
  Operand New(int64_t count, DType dtype) { return {New<std::byte>(count * SizeOf(dtype)), dtype}; }

 private:
  std::pmr::monotonic_buffer_resource memory_;
};

}  // namespace infini_train::kernels::cpu
