#include "infini_train/kernels/cuda/pack.cuh"
#include "infini_train/kernels/cuda/reduce.cuh"
#include "infini_train/kernels/decode.h"

// Both kernels take a block for each row.
namespace infini_train::kernels::cuda {
namespace {

constexpr int kQuantizeThreads = 128;

__global__ void QuantizeKernel(int8_t* values, float* scales, Operand matrix, int64_t width) {
  const int64_t start = blockIdx.x * width;
  float largest = 0;
  for (int64_t i = threadIdx.x; i < width; i += kQuantizeThreads) {
    const float size = fabsf(Load<1>(matrix, start + i)[0]);
    largest = fmaxf(largest, isnan(size) ? INFINITY : size);
  }
  const float scale = BlockReduce(largest, Max()) / 127;
  if (threadIdx.x == 0) scales[blockIdx.x] = scale;
  for (int64_t i = threadIdx.x; i < width; i += kQuantizeThreads)
    values[start + i] = scale > 0 ? __float2int_rn(Load<1>(matrix, start + i)[0] / scale) : 0;
}

template <int kWidth>
__global__ void DequantizeKernel(Operand matrix, const int8_t* values, const float* scales, int64_t width) {
  struct alignas(kWidth) Bytes {
    int8_t values[kWidth];
  };
  const int64_t start = blockIdx.x * width;
  const float scale = scales[blockIdx.x];
#pragma unroll 4
  for (int64_t i = threadIdx.x * kWidth; i < width; i += kQuantizeThreads * kWidth) {
    const Bytes bytes = *reinterpret_cast<const Bytes*>(values + start + i);
    Pack<kWidth> pack;
    for (int j = 0; j < kWidth; ++j) pack[j] = bytes.values[j] * scale;
    Store(matrix, start + i, pack);
  }
}

void QuantizeRows(const Tensor& values, const Tensor& scales, const Tensor& matrix) {
  Launch(QuantizeKernel, matrix.device(), {matrix.size(0), kQuantizeThreads}, values.mutable_data<int8_t>(),
         scales.mutable_data<float>(), Operand::Input(matrix), matrix.size(1));
}

void DequantizeRows(const Tensor& matrix, const Tensor& values, const Tensor& scales) {
  const Operand to = Operand::Output(matrix);
  const bool vectors = AllowVectors(matrix.size(1), {to}) && values.offset() % kVector == 0;
  Launch(vectors ? DequantizeKernel<kVector> : DequantizeKernel<1>, matrix.device(),
         {matrix.size(0), kQuantizeThreads}, to, values.data<int8_t>(), scales.data<float>(), matrix.size(1));
}

}  // namespace

void RegisterQuantize() {
  quantize.Register(DeviceType::kCuda, QuantizeRows);
  dequantize.Register(DeviceType::kCuda, DequantizeRows);
}

}  // namespace infini_train::kernels::cuda
