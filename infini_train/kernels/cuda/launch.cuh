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
  unsigned cluster = 1;  // Blocks in each of Hopper's clusters.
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
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {grid.cluster, 1, 1};
  const cudaLaunchConfig_t config{
      dim3(grid.blocks), grid.threads,    static_cast<size_t>(grid.shared_bytes), stream,
      &cluster,          grid.cluster > 1};
  CheckStatus(cudaLaunchKernelEx(&config, kernel, args...), "a kernel launch");
}

}  // namespace infini_train::kernels::cuda
