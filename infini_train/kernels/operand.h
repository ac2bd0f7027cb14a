#pragma once

#include <array>
#include <cstddef>

#include "infini_train/core/tensor.h"

namespace infini_train::kernels {

// A tensor's memory with its dtype as a run-time value. Kernels that are bound by memory load and store
// through it, so that one compiled kernel serves every mix of dtypes. Null for an undefined tensor.
struct Operand {
  static Operand Input(const Tensor& x) {
    return x.defined() ? Operand{const_cast<void*>(x.data()), x.dtype()} : Operand();
  }
  static Operand Output(const Tensor& x) {
    return x.defined() ? Operand{x.mutable_data(), x.dtype()} : Operand();
  }

  INFINI_HOST_DEVICE explicit operator bool() const { return data != nullptr; }
  // The operand that starts `elements` further on.
  INFINI_HOST_DEVICE Operand operator+(int64_t elements) const {
    return {data != nullptr ? static_cast<std::byte*>(data) + elements * SizeOf(dtype) : nullptr, dtype};
  }

  void* data = nullptr;
  DType dtype = DType::kFloat32;
};

// The first `outputs` of `tensors` count as written.
template <size_t kCount>
std::array<Operand, kCount> OperandsOf(const std::array<Tensor, kCount>& tensors, size_t outputs) {
  std::array<Operand, kCount> operands;
  for (size_t i = 0; i < kCount; ++i)
    operands[i] = i < outputs ? Operand::Output(tensors[i]) : Operand::Input(tensors[i]);
  return operands;
}

}  // namespace infini_train::kernels
