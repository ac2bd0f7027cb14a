#pragma once

#include "infini_train/kernels/cuda/launch.cuh"

// Reductions among threads. Their order is fixed, and every thread gets the result.
namespace infini_train::kernels::cuda {

struct Plus {
  __device__ float operator()(float a, float b) const { return a + b; }
  __device__ float2 operator()(float2 a, float2 b) const { return {a.x + b.x, a.y + b.y}; }
};

struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

__device__ inline float Exchange(float value, int lanes) { return __shfl_xor_sync(kAllLanes, value, lanes); }
__device__ inline float2 Exchange(float2 value, int lanes) {
  return {Exchange(value.x, lanes), Exchange(value.y, lanes)};
}

// Over each group of `kLanes` neighbouring lanes.
template <int kLanes = kWarpSize, typename T, typename Op>
__device__ T WarpReduce(T value, Op op) {
#pragma unroll
  for (int lanes = kLanes / 2; lanes > 0; lanes /= 2) value = op(value, Exchange(value, lanes));
  return value;
}

// Over a one-dimensional block of whole warps.
template <typename T, typename Op>
__device__ T BlockReduce(T value, Op op) {
  __shared__ T by_warp[kWarpSize];
  value = WarpReduce(value, op);
  if (blockDim.x == kWarpSize) return value;
  __syncthreads();  // An earlier call may still be reading.
  if (threadIdx.x % kWarpSize == 0) by_warp[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  value = by_warp[0];
  for (int warp = 1; warp < blockDim.x / kWarpSize; ++warp) value = op(value, by_warp[warp]);
  return value;
}

// Over the kRows rows of a block of one warp by kRows, lane by lane. Only row 0 gets the sums.
template <int kRows, typename Values>
__device__ void SumDownBlock(Values& values) {
  __shared__ Values by_thread[kRows][kWarpSize];
  by_thread[threadIdx.y][threadIdx.x] = values;
  __syncthreads();
  if (threadIdx.y > 0) return;
  for (int row = 1; row < kRows; ++row) {
#pragma unroll
    for (int i = 0; i < values.size(); ++i) values[i] += by_thread[row][threadIdx.x][i];
  }
}

}  // namespace infini_train::kernels::cuda
