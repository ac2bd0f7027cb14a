#include "infini_train/core/random.h"
#include "infini_train/kernels/cuda/fingerprint.h"
#include "infini_train/kernels/cuda/launch.cuh"
#include "infini_train/kernels/raw.h"

namespace infini_train::kernels::cuda {
namespace {

__global__ void FingerprintKernel(unsigned long long* hash, const uint16_t* words, int64_t count) {
  unsigned long long sum = 0;
#pragma unroll 8
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count;
       i += int64_t{gridDim.x} * blockDim.x) {
    sum += words[i] * (RandomKey(0).Bits(i) | 1);
  }
  atomicAdd(hash, sum);
}

}  // namespace

uint64_t Fingerprint(const Tensor& x) {
  const Tensor hash = Tensor::Empty(Shape(), DType::kInt64, x.device());
  raw::Fill(hash, 0);
  Launch(FingerprintKernel, x.device(), {PropertiesOf(x.device()).multiProcessorCount, 1024},
         static_cast<unsigned long long*>(hash.mutable_data()), static_cast<const uint16_t*>(x.data()),
         x.bytes() / 2);
  return hash.Item<int64_t>();
}

}  // namespace infini_train::kernels::cuda
