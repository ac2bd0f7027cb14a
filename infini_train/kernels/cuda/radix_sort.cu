// CUB's sort is slow to compile, so all kernels share this one instance of it.

#include <cub/device/device_radix_sort.cuh>

#include "infini_train/kernels/cuda/radix_sort.h"
#include "infini_train/kernels/cuda/runtime.h"
#include "infini_train/kernels/generators.h"
#include "infini_train/kernels/kernels.h"

namespace infini_train::kernels::cuda {

std::pair<Tensor, Tensor> RadixSort(const Tensor& keys, int bits) {
  const Device device = keys.device();
  const Tensor places = keys.NewEmpty(keys.shape());
  generate<Iota>(device, places, {});
  const Tensor sorted = keys.NewEmpty(keys.shape());
  const Tensor origins = keys.NewEmpty(keys.shape());
  size_t bytes = 0;
  const auto sort = [&](void* workspace) {
    INFINI_CUDA_CHECK(cub::DeviceRadixSort::SortPairs(
        workspace, bytes, keys.data<int64_t>(), sorted.mutable_data<int64_t>(), places.data<int64_t>(),
        origins.mutable_data<int64_t>(), keys.numel(), 0, bits, StreamOn(device)));
  };
  sort(nullptr);  // Only asks how much workspace it needs.
  sort(Tensor::Empty({static_cast<int64_t>(bytes)}, DType::kUInt8, device).mutable_data());
  return {sorted, origins};
}

}  // namespace infini_train::kernels::cuda
