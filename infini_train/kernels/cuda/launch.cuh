#pragma once

#include <cstdint>
#include <limits>

#include "infini_train/kernels/cuda/runtime.h"

namespace infini_train::kernels::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffff;

struct Grid {
  int64_t blocks;
  dim3 threads;
  int shared_bytes = 0;
};

template <typename... Parameters, typename... Args>
void Launch(void (*kernel)(Parameters...), Device device, Grid grid, const Args&... args) {
  INFINI_CHECK(grid.blocks <= std::numeric_limits<int>::max(), "a kernel of {} blocks is too large",
               grid.blocks);
  cudaStream_t stream = StreamOn(device);
  if (grid.shared_bytes > 0) {
    INFINI_CUDA_CHECK(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, grid.shared_bytes));
  }
  kernel<<<grid.blocks, grid.threads, grid.shared_bytes, stream>>>(args...);
  CheckStatus(cudaGetLastError(), "a kernel launch");
}

}  // namespace infini_train::kernels::cuda
