#include "infini_train/core/tensor.h"

#include "infini_train/core/backend.h"
#include "infini_train/core/repeated_work.h"
#include "infini_train/core/strided_loop.h"

namespace infini_train {

Tensor::Tensor(std::shared_ptr<Storage> storage, DType dtype, const Shape& shape, const Shape& strides,
               int64_t offset) {
  const int64_t extent = ExtentOf(shape, strides);
  INFINI_CHECK(extent == 0 || (offset >= 0 && (offset + extent) * SizeOf(dtype) <= storage->bytes()),
               "[tensor] shape {} with strides {} at offset {} reaches outside its storage", shape, strides,
               offset);
  impl_ = std::make_shared<Impl>(Impl{std::move(storage), dtype, shape, strides, offset});
}

Tensor Tensor::Empty(const Shape& shape, DType dtype, Device device) {
  constexpr int64_t kMaxBytes = int64_t{1} << 60;
  int64_t bytes = SizeOf(dtype);
  for (int64_t size : shape) {
    INFINI_CHECK(size >= 0, "[tensor] shape {} has a negative size", shape);
    INFINI_CHECK(size == 0 || bytes <= kMaxBytes / size, "[tensor] shape {} is too large to address", shape);
    bytes *= size;
  }
  return {std::make_shared<Storage>(bytes, device), dtype, shape, ContiguousStrides(shape), 0};
}

Tensor Tensor::FromHost(const void* values, const Shape& shape, DType dtype, Device device) {
  RepeatedWork::NoteHostExchange();
  Tensor tensor = Empty(shape, dtype, device);
  BackendOf(device).Copy(Stream::Current(device), tensor.mutable_data(), values, tensor.bytes());
  return tensor;
}

bool Tensor::is_contiguous() const {
  int64_t expected = 1;
  for (int dim = rank() - 1; dim >= 0; --dim) {
    if (shape()[dim] != 1 && strides()[dim] != expected) return numel() == 0;
    expected *= shape()[dim];
  }
  return true;
}

void* Tensor::Access(bool writes) const {
  auto* base = writes ? storage()->mutable_data() : const_cast<std::byte*>(storage()->data());
  RepeatedWork::NoteUse(storage(), writes);
  return base + offset() * SizeOf(dtype());
}

void Tensor::ReadValues(void* values, DType as) const {
  if (numel() == 0) return;
  RepeatedWork::NoteHostExchange();
  const Tensor host = Empty({ExtentOf(shape(), strides())}, dtype());
  BackendOf(device()).Copy(Stream::Current(device()), host.mutable_data(), data(), host.bytes());
  Synchronize(device());

  const StridedLoop<1> loop(shape(), {this, 1});
  DispatchDType(AllTypes{}, dtype(), "read", [&]<typename From>() {
    DispatchDType(AllTypes{}, as, "read", [&]<typename To>() {
      const From* from = host.data<From>();
      for (int64_t row = 0; row < loop.rows; ++row) {
        const From* run = from + loop.RowOffsets(row)[0];
        To* to = static_cast<To*>(values) + row * loop.columns;
        for (int64_t i = 0; i < loop.columns; ++i) to[i] = Convert<To>(run[i * loop.column_strides[0]]);
      }
    });
  });
}

void Tensor::SetData(const Tensor& other) const {
  if (requires_grad()) {
    INFINI_CHECK(IsFloating(other.dtype()), "[set_data] a tensor that requires a gradient cannot be {}",
                 other.dtype());
    if (other.shape() != shape() || other.dtype() != dtype() || other.device() != device()) {
      autograd()->grad_buffer = {};
      ZeroGrad();
    }
  }
  RepeatedWork::Invalidate();
  impl() = {other.storage(), other.dtype(), other.shape(), other.strides(), other.offset(), autograd()};
}

const Tensor& Tensor::set_requires_grad(bool value) const {
  if (value == requires_grad()) return *this;
  INFINI_CHECK(!value || IsFloating(dtype()), "[requires_grad] a {} tensor has no gradient", dtype());
  INFINI_CHECK(value || autograd()->node == nullptr,
               "[requires_grad] an op's result is not a leaf; use Detach");
  RepeatedWork::Invalidate();
  impl().autograd = value ? std::make_shared<AutogradState>() : nullptr;
  return *this;
}

Tensor Tensor::grad() const {
  return requires_grad() && autograd()->has_grad ? autograd()->grad_buffer : Tensor();
}

void Tensor::ZeroGrad() const {
  if (requires_grad()) autograd()->has_grad = false;
}

void CheckSameDevice(std::string_view op,
                     std::initializer_list<std::reference_wrapper<const Tensor>> tensors) {
  const Tensor* first = nullptr;
  for (const Tensor& tensor : tensors) {
    if (!tensor.defined()) continue;
    INFINI_CHECK(tensor.device() != Device::Meta(),
                 "[{}] got a tensor that has only a shape; call Initialize on its module first", op);
    if (first == nullptr) first = &tensor;
    INFINI_CHECK(tensor.device() == first->device(), "[{}] got tensors on {} and {}", op, first->device(),
                 tensor.device());
  }
}

}  // namespace infini_train
