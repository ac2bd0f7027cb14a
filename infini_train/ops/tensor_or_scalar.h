#pragma once

#include <concepts>
#include <initializer_list>

#include "infini_train/core/scalar.h"
#include "infini_train/core/tensor.h"

namespace infini_train {

// An argument that may be a tensor or a number. It refers to the tensor, so it is only for parameters.
class TensorOrScalar {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  TensorOrScalar(const Tensor& tensor) : tensor_(&tensor), dtype_(tensor.dtype()) {}
  TensorOrScalar(std::floating_point auto value) : scalar_(value), dtype_(DType::kFloat32) {}
  template <std::integral T>
  TensorOrScalar(T value) : scalar_(value), dtype_(std::is_same_v<T, bool> ? DType::kBool : DType::kInt64) {}
  // NOLINTEND(google-explicit-constructor)

  // Null for a number.
  const Tensor* tensor() const { return tensor_; }
  Scalar scalar() const { return scalar_; }
  DType dtype() const { return dtype_; }

 private:
  const Tensor* tensor_ = nullptr;
  Scalar scalar_ = 0;
  DType dtype_;
};

// PyTorch's promotion. Tensors with dimensions decide; those without, and after them numbers, count only
// if they are of a higher kind: bool, then integer, then floating.
DType ResultDType(std::initializer_list<TensorOrScalar> arguments);

}  // namespace infini_train
