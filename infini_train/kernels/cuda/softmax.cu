// A block per row. Passes after the first find the row in cache.

#include "infini_train/kernels/cuda/general.h"
#include "infini_train/kernels/cuda/items.cuh"
#include "infini_train/kernels/cuda/pack.cuh"
#include "infini_train/kernels/cuda/reduce.cuh"
#include "infini_train/kernels/general.h"

namespace infini_train::kernels::cuda {
namespace {

// Calls `body(offset, a, b)` on this thread's packs of the block's row, with a few loads in flight.
template <int kWidth, typename Body>
__device__ void ForEachPack(Operand first, Operand second, int64_t count, const Body& body) {
  constexpr int kLoads = kWidth == 1 ? 1 : 4;
  const int64_t end = (blockIdx.x + 1) * count;
  const int step = blockDim.x * kWidth;
  for (int64_t at = end - count + threadIdx.x * kWidth; at < end; at += kLoads * step) {
    Fetch<kWidth> a[kLoads];
    Fetch<kWidth> b[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (at + i * step < end) a[i] = {first, at + i * step}, b[i] = {second, at + i * step};
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (at + i * step < end) body(at + i * step, a[i].values(first.dtype), b[i].values(first.dtype));
    }
  }
}

template <int kWidth>
__global__ void __launch_bounds__(1024) SoftmaxKernel(Operand out, Operand in, int64_t count, bool log) {
  using Values = Pack<kWidth>;
  float max = -INFINITY;
  ForEachPack<kWidth>(in, {}, count, [&](int64_t, Values x, Values) {
    for (float value : x) max = fmaxf(max, value);
  });
  max = BlockReduce(max, Max());
  float sum = 0;
  ForEachPack<kWidth>(in, {}, count, [&](int64_t, Values x, Values) {
    for (float value : x) sum += math::Exp(value - max);
  });
  sum = BlockReduce(sum, Plus());
  const float norm = log ? logf(sum) : 1 / sum;
  ForEachPack<kWidth>(in, {}, count, [&](int64_t at, Values x, Values) {
    for (float& value : x) value = log ? value - max - norm : math::Exp(value - max) * norm;
    Store(out, at, x);
  });
}

template <int kWidth>
__global__ void __launch_bounds__(1024)
    SoftmaxBackwardKernel(Operand in_grad, Operand out_grad, Operand out, int64_t count, bool log) {
  using Values = Pack<kWidth>;
  float sum = 0;
  ForEachPack<kWidth>(out_grad, out, count, [&](int64_t, Values grad, Values y) {
    for (int i = 0; i < kWidth; ++i) sum += log ? grad[i] : grad[i] * y[i];
  });
  sum = BlockReduce(sum, Plus());
  ForEachPack<kWidth>(out_grad, out, count, [&](int64_t at, Values grad, Values y) {
    for (int i = 0; i < kWidth; ++i) grad[i] = log ? grad[i] - math::Exp(y[i]) * sum : y[i] * (grad[i] - sum);
    Store(in_grad, at, grad);
  });
}

void Softmax(const Tensor& out, const Tensor& in, bool log) {
  CheckFloat32(in.dtype(), "softmax");
  const auto [to, from] = OperandsOf<2>({out, in}, 1);
  const int64_t count = in.size(1);
  Launch(AllowVectors(count, {to, from}) ? SoftmaxKernel<kVector> : SoftmaxKernel<1>, in.device(),
         {in.size(0), ThreadsForRow(count)}, to, from, count, log);
}

void SoftmaxBackward(const Tensor& in_grad, const Tensor& out_grad, const Tensor& out, bool log) {
  const auto [to, grad, y] = OperandsOf<3>({in_grad, out_grad, out}, 1);
  const int64_t count = out.size(1);
  Launch(AllowVectors(count, {to, grad, y}) ? SoftmaxBackwardKernel<kVector> : SoftmaxBackwardKernel<1>,
         out.device(), {out.size(0), ThreadsForRow(count)}, to, grad, y, count, log);
}

}  // namespace

void RegisterSoftmax() {
  softmax.Register(DeviceType::kCuda, Softmax);
  softmax_backward.Register(DeviceType::kCuda, SoftmaxBackward);
}

}  // namespace infini_train::kernels::cuda
