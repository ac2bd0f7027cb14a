// A block per row: one pass for the softmax's statistics, and one, mostly out of the L2 cache, that writes
// the gradient over the logits.

#include <cfloat>

#include "infini_train/kernels/cuda/float8.cuh"
#include "infini_train/kernels/cuda/reduce.cuh"
#include "infini_train/kernels/kernels.h"
#include "infini_train/kernels/math.h"

namespace infini_train::kernels::cuda {
namespace {

constexpr int kLossThreads = 1024;
constexpr int kLossPacks = 8;

struct LossOperands {
  float* losses;
  void* logits;
  const int64_t* targets;
  int columns;
  int classes;
  float grad_scale;
  IndexFault* fault;
  float* log_sum_exp;
  int64_t first_class;
  uint32_t* float8_grad;  // Four codes to a word, or null.
};

// The dtype is a template argument because this kernel, unlike most, is short of instructions.
template <typename T, int kWidth>
__global__ void __launch_bounds__(kLossThreads) CrossEntropyKernel(const LossOperands p) {
  const Operand row = {static_cast<T*>(p.logits) + int64_t{blockIdx.x} * p.columns, DTypeOf<T>()};
  __builtin_assume(row.data != nullptr);
  const int64_t target = p.targets[blockIdx.x];
  const int step = blockDim.x * kWidth;

  const auto put_grad = [&](int column, const Pack<kWidth>& x) {
    if constexpr (kWidth == kVector) {
      if (p.float8_grad != nullptr) {
        p.float8_grad[(int64_t{blockIdx.x} * p.columns + column) / 4] =
            JoinFour<Float8E5M2>(x[0], x[1], x[2], x[3]);
        return;
      }
    }
    Store(row, column, x);
  };

  const bool is_shard = p.log_sum_exp != nullptr;
  const bool knows_sum = is_shard && p.grad_scale != 0;
  const int64_t place = target - p.first_class;
  const int target_column = place >= 0 && place < p.classes ? static_cast<int>(place) : -1;

  if (target < 0 || (target_column < 0 && !is_shard)) {
    if (threadIdx.x == 0) {
      if (is_shard) p.log_sum_exp[blockIdx.x] = 0;
      p.losses[blockIdx.x] = target < 0 ? 0 : NAN;
      if (target >= 0) *p.fault = {target, p.classes};
    }
    if (p.grad_scale == 0) return;
    for (int column = threadIdx.x * kWidth; column < p.columns; column += step)
      put_grad(column, Pack<kWidth>{});
    return;
  }

  // kLossPacks packs from `first` on. Padding reads as minus infinity.
  const auto load = [&](int first, Pack<kWidth>(&x)[kLossPacks]) {
    Fetch<kWidth> fetched[kLossPacks];
#pragma unroll
    for (int i = 0; i < kLossPacks; ++i) {
      if (first + i * step < p.classes) fetched[i] = {row, first + i * step};
    }
#pragma unroll
    for (int i = 0; i < kLossPacks; ++i) {
      x[i] = fetched[i].values(row.dtype);
      const int real = p.classes - (first + i * step);
      if (real >= kWidth) continue;
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) x[i][lane] = lane < real ? x[i][lane] : -INFINITY;
    }
  };

  const float target_logit =
      target_column >= 0 ? Convert<float>(static_cast<const T*>(row.data)[target_column]) : 0;
  float max = -FLT_MAX;
  float sum = 0;
  for (int first = threadIdx.x * kWidth; first < p.classes && !knows_sum; first += kLossPacks * step) {
    Pack<kWidth> x[kLossPacks];
    load(first, x);
    const float earlier_max = max;
#pragma unroll
    for (int i = 0; i < kLossPacks * kWidth; ++i) max = fmaxf(max, x[i / kWidth][i % kWidth]);
    sum *= math::Exp(earlier_max - max);
#pragma unroll
    for (int i = 0; i < kLossPacks * kWidth; ++i) sum += math::Exp(x[i / kWidth][i % kWidth] - max);
  }
  const float row_max = knows_sum ? p.log_sum_exp[blockIdx.x] : BlockReduce(max, Max());
  sum = knows_sum ? 1 : BlockReduce(sum * math::Exp(max - row_max), Plus());
  if (threadIdx.x == 0 && !knows_sum) {
    p.losses[blockIdx.x] = is_shard ? -target_logit : logf(sum) + (row_max - target_logit);
    if (is_shard) p.log_sum_exp[blockIdx.x] = logf(sum) + row_max;
  }
  if (p.grad_scale == 0) return;
  __syncwarp();  // Every thread has read the target's logit, in a block of one warp too.

  const float factor = p.grad_scale / sum;
  for (int first = threadIdx.x * kWidth; first < p.columns; first += kLossPacks * step) {
    Pack<kWidth> x[kLossPacks];
    load(first, x);
#pragma unroll
    for (int i = 0; i < kLossPacks; ++i) {
      const int column = first + i * step;
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) {
        x[i][lane] =
            math::Exp(x[i][lane] - row_max) * factor - (column + lane == target_column ? p.grad_scale : 0);
      }
      if (column < p.columns) put_grad(column, x[i]);
    }
  }
}

void CrossEntropy(const CrossEntropyArgs& args) {
  const Device device = args.logits.device();
  const int64_t columns = args.logits.size(1);
  INFINI_CHECK(columns <= 1 << 30, "[cross_entropy] {} classes are past the GPU's limit of 2^30", columns);
  const Operand logits = args.grad_scale != 0 ? Operand::Output(args.logits) : Operand::Input(args.logits);
  const bool vectors = AllowVectors(columns, {logits});
  const int threads =
      std::min<int64_t>(RoundUp(CeilDiv(columns, kLossPacks * (vectors ? kVector : 1)), kWarpSize), 512);
  DispatchDType(TypeList<float, BFloat16, Float16>{}, logits.dtype, "cross_entropy", [&]<typename T>() {
    Launch(vectors ? CrossEntropyKernel<T, kVector> : CrossEntropyKernel<T, 1>, device,
           {args.logits.size(0), dim3(threads)},
           LossOperands{args.losses.mutable_data<float>(), logits.data, args.targets.data<int64_t>(),
                        static_cast<int>(columns), static_cast<int>(args.classes),
                        static_cast<float>(args.grad_scale), FaultSlotOf(device),
                        args.log_sum_exp.defined() ? args.log_sum_exp.mutable_data<float>() : nullptr,
                        args.first_class, static_cast<uint32_t*>(Operand::Output(args.float8_grad).data)});
  });
}

}  // namespace

void RegisterCrossEntropy() { cross_entropy.Register(DeviceType::kCuda, CrossEntropy); }

}  // namespace infini_train::kernels::cuda
