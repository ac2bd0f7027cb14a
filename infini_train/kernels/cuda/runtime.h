#pragma once

#include <cuda_runtime_api.h>

#include "infini_train/core/error.h"
#include "infini_train/core/tensor.h"

#define INFINI_CUDA_CHECK(call) ::infini_train::kernels::cuda::CheckStatus((call), #call)

namespace infini_train::kernels::cuda {

inline void CheckStatus(cudaError_t status, const char* what) {
  INFINI_CHECK(status == cudaSuccess, "CUDA failed in {}: {}", what, cudaGetErrorString(status));
}

// Makes the device current, and returns the thread's stream on it.
cudaStream_t StreamOn(Device device);

const cudaDeviceProp& PropertiesOf(Device device);

// Kernels cannot throw. One that meets an index out of range skips the access and leaves the index here,
// and the next synchronization of its device throws.
struct IndexFault {
  int64_t index;
  int64_t limit;  // 0 while there is no fault.
};
IndexFault* FaultSlotOf(Device device);

// One function for each file of kernels, called by RegisterCudaBackend.
void RegisterAttention();
void RegisterCachedAttention();
void RegisterCrossEntropy();
void RegisterElementwise();
void RegisterEmbedding();
void RegisterMappedProduct();
void RegisterMatmul();
void RegisterMatvec();
void RegisterNorm();
void RegisterQuantize();
void RegisterSample();
void RegisterSum();

}  // namespace infini_train::kernels::cuda
