#pragma once

#include "infini_train/core/repeated_work.h"
#include "infini_train/kernels/cuda/launch.cuh"

// Note [Overlapped launches]: a decode step is a chain of kernels that each take microseconds, and memory
// would idle between them. On Hopper a kernel may instead start while those before it still run, and fetch
// what no step changes, such as weights. It must call AwaitEarlierKernels before it reads or writes anything
// else. Only a recorded graph overlaps, since only there is it certain that no kernel just wrote the weights.
namespace infini_train::kernels::cuda {

__device__ inline void LetNextKernelStart() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

__device__ inline void AwaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <typename Parameters>
void LaunchOverlapped(void (*kernel)(Parameters), Device device, Grid grid, const Parameters& parameters) {
  cudaStream_t stream = StreamOn(device);
  INFINI_CUDA_CHECK(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, grid.shared_bytes));
  // Kernels can share a multiprocessor only if they divide its memory alike.
  INFINI_CUDA_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                                         cudaSharedmemCarveoutMaxShared));
  cudaFuncAttributes compiled{};
  if (RepeatedWork::IsRecording()) INFINI_CUDA_CHECK(cudaFuncGetAttributes(&compiled, kernel));
  cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{
      dim3(grid.blocks),        grid.threads, static_cast<size_t>(grid.shared_bytes), stream, &overlap,
      compiled.ptxVersion >= 90};
  CheckStatus(cudaLaunchKernelEx(&config, kernel, parameters), "a kernel launch");
}

}  // namespace infini_train::kernels::cuda
