#pragma once

#include "infini_train/kernels/cuda/launch.cuh"

namespace infini_train::kernels::cuda {

inline constexpr int kItemThreads = 256;

template <typename Work>
__global__ void __launch_bounds__(kItemThreads)
    ItemsKernel(const __grid_constant__ Work work, int64_t count) {
  const int64_t item = int64_t{blockIdx.x} * kItemThreads + threadIdx.x;
  if (item < count) work(item);
}

// Calls `work(i)` for each i below `count`, on a thread each.
template <typename Work>
void ForEachItem(Device device, int64_t count, const Work& work) {
  Launch(ItemsKernel<Work>, device, {CeilDiv(count, kItemThreads), kItemThreads}, work, count);
}

// Whole warps for a block that walks a row, so that each thread has about 16 elements.
inline dim3 ThreadsForRow(int64_t length) {
  return {static_cast<unsigned>(std::min<int64_t>(RoundUp(CeilDiv(length, 16), kWarpSize), 1024))};
}

}  // namespace infini_train::kernels::cuda
