#include "infini_train/io/dlpack.h"

#include <algorithm>
#include <array>

#include <dlpack/dlpack.h>

#include "infini_train/core/backend.h"

namespace infini_train::io {
namespace {

constexpr uint8_t kDlpackBool = 6;  // kDLBool, which headers before 0.8 lack

constexpr std::array<std::pair<DType, uint8_t>, 9> kDlpackCodes = {{{DType::kBool, kDlpackBool},
                                                                    {DType::kUInt8, kDLUInt},
                                                                    {DType::kInt8, kDLInt},
                                                                    {DType::kInt32, kDLInt},
                                                                    {DType::kInt64, kDLInt},
                                                                    {DType::kFloat16, kDLFloat},
                                                                    {DType::kBFloat16, kDLBfloat},
                                                                    {DType::kFloat32, kDLFloat},
                                                                    {DType::kFloat64, kDLFloat}}};

struct LentTensor {
  std::shared_ptr<Storage> storage;
  Shape shape;
  Shape strides;
  DLManagedTensor managed;
};

DType DTypeOfDlpack(DLDataType type) {
  const auto* found = std::ranges::find_if(kDlpackCodes, [&](const auto& known) {
    return known.second == type.code && 8 * SizeOf(known.first) == type.bits;
  });
  INFINI_CHECK(found != kDlpackCodes.end() && type.lanes == 1,
               "[dlpack] no dtype has type code {}, {} bits and {} lane(s)", type.code, type.bits,
               type.lanes);
  return found->first;
}

Device DeviceOfDlpack(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return Device::Cpu();
  INFINI_CHECK(device.device_type == kDLCUDA, "[dlpack] device type {} is neither the CPU nor CUDA",
               static_cast<int>(device.device_type));
  return Device::Cuda(device.device_id);
}

}  // namespace

DLManagedTensor* ToDlpack(const Tensor& x) {
  const auto* code = std::ranges::find(kDlpackCodes, x.dtype(), &std::pair<DType, uint8_t>::first);
  const bool is_cuda = x.device().type == DeviceType::kCuda;
  INFINI_CHECK(code != kDlpackCodes.end() && (is_cuda || x.device() == Device::Cpu()),
               "[dlpack] cannot describe a {} tensor on {}", x.dtype(), x.device());
  Synchronize(x.device());
  void* data = const_cast<void*>(x.data());
  auto* lent = new LentTensor{x.storage(), x.shape(), x.strides()};
  lent->managed = {
      .dl_tensor = {.data = data,
                    .device = {is_cuda ? kDLCUDA : kDLCPU, x.device().index},
                    .ndim = x.rank(),
                    .dtype = {code->second, static_cast<uint8_t>(8 * SizeOf(x.dtype())), 1},
                    .shape = &lent->shape[0],
                    .strides = &lent->strides[0]},
      .manager_ctx = lent,
      .deleter = [](DLManagedTensor* self) { delete static_cast<LentTensor*>(self->manager_ctx); }};
  return &lent->managed;
}

Tensor FromDlpack(DLManagedTensor* managed) {
  INFINI_CHECK(managed != nullptr && managed->dl_tensor.ndim >= 0, "[dlpack] got no tensor");
  const DLTensor& from = managed->dl_tensor;
  const DType dtype = DTypeOfDlpack(from.dtype);
  const Device device = DeviceOfDlpack(from.device);
  const Stream stream = Stream::Current(device);
  const Shape shape(std::span(from.shape, from.ndim));
  const Shape strides =
      from.strides != nullptr ? Shape(std::span(from.strides, from.ndim)) : ContiguousStrides(shape);
  for (int dim = 0; dim < shape.rank(); ++dim) {
    INFINI_CHECK(shape[dim] >= 0 && strides[dim] >= 0,
                 "[dlpack] shape {} or strides {} hold a negative number; pass a contiguous copy", shape,
                 strides);
  }
  std::byte* data = static_cast<std::byte*>(from.data) + from.byte_offset;
  const bool is_empty = shape.numel() == 0;
  INFINI_CHECK(is_empty || (data != nullptr && reinterpret_cast<uintptr_t>(data) % SizeOf(dtype) == 0),
               "[dlpack] the data is missing, or not aligned for {}", dtype);

  const std::shared_ptr<void> owner(managed, [stream](DLManagedTensor* self) {
    // The owner may reuse the memory at once, on any stream. Unlike Synchronize, this wait throws no earlier
    // kernel's index error out of a destructor.
    Backend& backend = BackendOf(stream.device);
    const Backend::Timestamp now = backend.Now(stream);
    backend.SecondsBetween(now, now);
    if (self->deleter != nullptr) self->deleter(self);
  });
  if (is_empty) return Tensor::Empty(shape, dtype, device);
  const int64_t bytes = ExtentOf(shape, strides) * SizeOf(dtype);
  return {std::make_shared<Storage>(data, bytes, device, owner), dtype, shape, strides, 0};
}

}  // namespace infini_train::io
