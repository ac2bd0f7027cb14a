#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string_view>
#include <vector>

#include "infini_train/core/device.h"
#include "infini_train/core/dtype.h"
#include "infini_train/core/hooks.h"
#include "infini_train/core/shape.h"
#include "infini_train/core/storage.h"

namespace infini_train {

namespace autograd {
class Node;
}
struct AutogradState;

// A handle to a strided view of a Storage. Copies of a handle are the same tensor, gradient included.
// Constness belongs to the handle, as with a pointer. Operations on tensors are free functions in ops/.
class Tensor {
 public:
  // An undefined tensor, which stands for an absent argument or gradient.
  Tensor() = default;
  // `strides` and `offset` count elements.
  Tensor(std::shared_ptr<Storage> storage, DType dtype, const Shape& shape, const Shape& strides,
         int64_t offset);

  // Contiguous and uninitialised.
  static Tensor Empty(const Shape& shape, DType dtype = DType::kFloat32, Device device = {});
  // A copy of row-major host memory.
  static Tensor FromHost(const void* values, const Shape& shape, DType dtype, Device device = {});
  template <typename T>
  static Tensor FromVector(const std::vector<T>& values, const Shape& shape, Device device = {}) {
    INFINI_CHECK(std::ssize(values) == shape.numel(), "[tensor] {} values do not fill shape {}",
                 values.size(), shape);
    return FromHost(values.data(), shape, DTypeOf<T>(), device);
  }

  bool defined() const { return impl_ != nullptr; }
  DType dtype() const { return impl().dtype; }
  Device device() const { return impl().storage->device(); }
  const Shape& shape() const { return impl().shape; }
  const Shape& strides() const { return impl().strides; }
  int64_t offset() const { return impl().offset; }
  int rank() const { return shape().rank(); }
  int64_t size(int dim) const { return shape()[CheckDim("size", shape(), dim)]; }
  int64_t stride(int dim) const { return strides()[CheckDim("stride", shape(), dim)]; }
  int64_t numel() const { return shape().numel(); }
  int64_t bytes() const { return numel() * SizeOf(dtype()); }
  bool is_contiguous() const;
  const std::shared_ptr<Storage>& storage() const { return impl().storage; }

  // The first element, in the device's memory. T is the dtype's own type, or void.
  template <typename T = void>
  const T* data() const {
    CheckElementType<T>();
    return static_cast<const T*>(Access(false));
  }
  // Counts as a write at the time of the call, so ask again for each change.
  template <typename T = void>
  T* mutable_data() const {
    CheckElementType<T>();
    return static_cast<T*>(Access(true));
  }

  // The values in row-major order, converted to T. These wait for the device.
  template <typename T = float>
  std::vector<T> ToVector() const {
    std::vector<T> values(numel());
    ReadValues(values.data(), DTypeOf<T>());
    return values;
  }
  template <typename T = float>
  T Item() const {
    INFINI_CHECK(numel() == 1, "[item] shape {} is not a single value", shape());
    T value;
    ReadValues(&value, DTypeOf<T>());
    return value;
  }

  // An uninitialised tensor of another shape, with this one's dtype and device.
  Tensor NewEmpty(const Shape& shape) const { return Empty(shape, dtype(), device()); }
  // The same memory under another layout, cut off from autograd.
  Tensor Alias(const Shape& shape, const Shape& strides, int64_t offset) const {
    return {storage(), dtype(), shape, strides, offset};
  }
  Tensor Detach() const { return Alias(shape(), strides(), offset()); }
  // Points this tensor, through every handle to it, at the memory of `other`. Ties survive it.
  void SetData(const Tensor& other) const;

  bool IsSame(const Tensor& other) const { return impl_ == other.impl_; }
  // Whether nothing else can see this tensor's memory, so that it may be reused in place.
  bool IsSoleOwner() const { return impl_.use_count() == 1 && storage().use_count() == 1; }

  bool requires_grad() const { return impl().autograd != nullptr; }
  // Only for leaves: tensors that no recorded op produced.
  const Tensor& set_requires_grad(bool value = true) const;
  // What backward passes have accumulated in this leaf; undefined if nothing.
  Tensor grad() const;
  void ZeroGrad() const;
  // Null unless requires_grad().
  const std::shared_ptr<AutogradState>& autograd() const { return impl().autograd; }

 private:
  struct Impl {
    std::shared_ptr<Storage> storage;
    DType dtype;
    Shape shape;
    Shape strides;
    int64_t offset;
    std::shared_ptr<AutogradState> autograd;
  };

  Impl& impl() const {
    INFINI_CHECK(defined(), "an undefined tensor was used");
    return *impl_;
  }

  template <typename T>
  void CheckElementType() const {
    if constexpr (!std::is_void_v<T>) {
      INFINI_CHECK(dtype() == DTypeOf<T>(), "a {} tensor was accessed as {}", dtype(), DTypeOf<T>());
    }
  }

  void* Access(bool writes) const;
  void ReadValues(void* values, DType as) const;

  std::shared_ptr<Impl> impl_;
};

// A tensor's place in the autograd graph: the result of a node, or else a leaf that collects a gradient.
struct AutogradState {
  std::shared_ptr<autograd::Node> node;
  int output = 0;

  // The buffer outlives ZeroGrad, which only clears `has_grad`: the next gradient overwrites it, so it is
  // never filled with zeros.
  Tensor grad_buffer;
  bool has_grad = false;
  // Called in each backward pass that reaches this leaf, as soon as its gradient is complete.
  std::function<void()> on_grad_ready;
  // See autograd::OnGradient.
  Hooks<Tensor(const Tensor&)> grad_hooks;
};

// Fails unless the defined ones among `tensors` share a device.
void CheckSameDevice(std::string_view op,
                     std::initializer_list<std::reference_wrapper<const Tensor>> tensors);

}  // namespace infini_train
