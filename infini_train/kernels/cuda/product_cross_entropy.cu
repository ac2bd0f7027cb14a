// Cross-entropy without a pass over the logits. The product writes exp(logit - target's logit), which
// bfloat16 has the range for, and sums each row as it goes. Dividing by that sum is left to the products that
// follow.

#include <cfloat>

#include "infini_train/kernels/cuda/product_pipeline.cuh"
#include "infini_train/kernels/cuda/products.h"

namespace infini_train::kernels::cuda {
namespace {

constexpr int kRowThreads = 128;
// A row with a larger sum, which is a loss above 41, might overflow here or later, and is done again.
constexpr float kLargestSum = 0x1p60F;

struct LossRows {
  // By a whole warp.
  __device__ float Logit(int64_t row, int64_t column) const {
    float sum = 0;
    for (int k = 8 * Lane(); k < depth; k += 8 * kWarpSize) {
      const Pack<8> a = Eight<BFloat16>::At(x, row * x_pitch + k).values();
      const Pack<8> b = Eight<BFloat16>::At(weight, column * weight_pitch + k).values();
#pragma unroll
      for (int i = 0; i < 8; ++i) sum += a[i] * b[i];
    }
    return WarpReduce(sum, Plus());
  }
  __device__ bool HasTarget(int64_t row) const { return targets[row] >= 0 && targets[row] < classes; }

  const BFloat16 *x, *weight;
  int64_t x_pitch, weight_pitch;
  const int64_t* targets;
  float* target_logits;  // Infinite for a row without a target, which makes all its powers zero.
  float* shares;         // (rows, tiles): sums of powers
  BFloat16* powers;      // (rows, columns), or null if no gradient is wanted
  float *losses, *row_scales;
  IndexFault* fault;
  int rows, depth, columns, classes, tiles;
  float grad_scale;
};

__global__ void __launch_bounds__(kRowThreads) TargetLogitsKernel(const LossRows p) {
  const int row = blockIdx.x * (kRowThreads / kWarpSize) + threadIdx.x / kWarpSize;
  if (row < p.rows) p.target_logits[row] = p.HasTarget(row) ? p.Logit(row, p.targets[row]) : INFINITY;
}

template <typename T>
struct PowersProduct {
  using Stages = Handover::Stages;

  __device__ void Fetch(Stages& ring) const {
    for (int pair = FirstTask(); pair < tiling.pairs(); pair += TaskStep()) {
      const Corner tile = tiling.CornerOf(pair);
      operands.Fetch(ring, tile.row, [&](int panel) { return tile.column + panel * kTile; });
    }
  }

  // Hands over the exponents, in base 2, which unlike the logits are precise enough in float16.
  __device__ void Multiply(Stages& ring) const {
    Handover handover;
    for (int pair = FirstTask(); pair < tiling.pairs(); pair += TaskStep()) {
      const int row = tiling.CornerOf(pair).row + ring.group() * kTile + Accumulator::Row(0);
      const float shifts[2] = {p.target_logits[min(row, p.rows - 1)],
                               p.target_logits[min(row + 8, p.rows - 1)]};
      WideAccumulator logits;
      operands.Multiply(ring, logits);
#pragma unroll
      for (Accumulator& x : logits) {
#pragma unroll
        for (int i = 0; i < Accumulator::kSize; ++i)
          x[i] = fmaf(x[i], math::kLog2E, -math::kLog2E * shifts[Accumulator::Half(i)]);
      }
      handover.Put<Float16>(logits);
    }
  }

  __device__ void FinishTiles() const {
    Handover handover;
    for (int pair = FirstTask(); pair < tiling.pairs(); pair += TaskStep()) {
      const Corner tile = tiling.CornerOf(pair);
      handover.Await();
      if (tile.column + tiling.width <= p.classes) {
        FinishTile<false>(tile);
      } else {
        FinishTile<true>(tile);
      }
      Handover::Release();
    }
  }

  template <bool kHasPadding>
  __device__ void FinishTile(Corner tile) const {
    const int column = tile.column + Handover::FirstColumn();
    const Handover::Share rows = Handover::FinishersShare(false);
    const int64_t first = tile.row + rows.first;
    T* powers = p.powers + first * p.columns + column;
    float* share = p.shares + first * p.tiles + tile.column / (4 * kTile);
    for (int row = rows.first; row < rows.end; row += rows.step) {
      const bool is_inside = tile.row + row < p.rows;
      const auto exponents = Handover::Row<Float16>(row);
      float sums[4] = {};
#pragma unroll
      for (int panel = 0; panel < 4; ++panel) {
        const int start = column + panel * kTile;
        Pack<8> x = exponents[panel].values();
#pragma unroll
        for (int j = 0; j < 8; ++j)
          sums[j % 4] += x[j] = kHasPadding && start + j >= p.classes ? 0 : math::Exp2(x[j]);
        Eight<T>::Of([&](int j) { return x[j]; })
            .StoreIf(p.powers != nullptr && is_inside && (!kHasPadding || start < p.columns),
                     powers + panel * kTile);
      }
      const float sum = WarpReduce<8>(sums[0] + sums[1] + (sums[2] + sums[3]), Plus());
      if (is_inside && Lane() % 8 == 0) *share = sum;
      powers += int64_t{rows.step} * p.columns;
      share += rows.step * p.tiles;
    }
  }

  ProductOperands<T, true> operands;
  Tiling tiling;
  LossRows p;
};

// Slowly writes the row's powers relative to its largest logit. Returns that logit and their sum.
__device__ float2 RedoRow(const LossRows& p, int64_t row) {
  constexpr int kWarps = kRowThreads / kWarpSize;
  float largest = -FLT_MAX, sum = 0;
  for (int column = threadIdx.x / kWarpSize; column < p.classes; column += kWarps)
    largest = fmaxf(largest, p.Logit(row, column));
  largest = BlockReduce(largest, Max());
  for (int column = threadIdx.x / kWarpSize; column < p.classes; column += kWarps) {
    const float power = math::Exp(p.Logit(row, column) - largest);
    if (Lane() > 0) continue;
    sum += power;
    if (p.powers != nullptr) p.powers[row * p.columns + column] = BFloat16(power);
  }
  return {largest, BlockReduce(sum, Plus())};
}

__global__ void __launch_bounds__(kRowThreads) FinishRowsKernel(const LossRows p) {
  const int64_t row = blockIdx.x;
  const int64_t target = p.targets[row];
  const float target_logit = p.target_logits[row];
  float sum = 0;
  for (int tile = threadIdx.x; tile < p.tiles; tile += kRowThreads) sum += p.shares[row * p.tiles + tile];
  sum = BlockReduce(sum, Plus());
  float shift = target_logit;
  if (sum > kLargestSum) {
    const float2 redone = RedoRow(p, row);
    shift = redone.x;
    sum = redone.y;
  }
  if (threadIdx.x > 0) return;

  const bool has_target = p.HasTarget(row);
  p.losses[row] = has_target ? logf(sum) + (shift - target_logit) : target < 0 ? 0 : NAN;
  p.row_scales[row] = has_target ? p.grad_scale / sum : 0;
  if (has_target && p.powers != nullptr)
    p.powers[row * p.columns + target] = BFloat16(math::Exp(target_logit - shift) - sum);
  if (target >= p.classes) *p.fault = {target, p.classes};
}

}  // namespace

void ProductCrossEntropy(const CrossEntropyArgs& args, const Product& logits, Tensor& row_scales) {
  const Device device = args.logits.device();
  const bool suits = args.logits.numel() >= kLeastPipelinedValues && logits.a.size(1) % 8 == 0 &&
                     HasAlignedRows(args.logits, DType::kBFloat16) &&
                     ProductOperands<BFloat16, true>::Suit(logits.a, logits.b);
  if (!suits || !CanRunPipelined<PowersProduct<BFloat16>>(device))
    return ProductCrossEntropyInSteps(args, logits, row_scales);

  const Tiling tiling(args.logits.shape());
  const Tensor target_logits = args.losses.NewEmpty({tiling.rows});
  const Tensor shares = args.losses.NewEmpty({tiling.rows, tiling.across});
  row_scales = args.losses.NewEmpty({tiling.rows, 1});
  const LossRows p{.x = logits.a.data<BFloat16>(),
                   .weight = logits.b.data<BFloat16>(),
                   .x_pitch = logits.a.stride(0),
                   .weight_pitch = logits.b.stride(1),
                   .targets = args.targets.data<int64_t>(),
                   .target_logits = target_logits.mutable_data<float>(),
                   .shares = shares.mutable_data<float>(),
                   .powers = args.grad_scale != 0 ? args.logits.mutable_data<BFloat16>() : nullptr,
                   .losses = args.losses.mutable_data<float>(),
                   .row_scales = row_scales.mutable_data<float>(),
                   .fault = FaultSlotOf(device),
                   .rows = tiling.rows,
                   .depth = static_cast<int>(logits.a.size(1)),
                   .columns = tiling.columns,
                   .classes = static_cast<int>(args.classes),
                   .tiles = tiling.across,
                   .grad_scale = static_cast<float>(args.grad_scale)};
  Launch(TargetLogitsKernel, device, {CeilDiv(p.rows, kRowThreads / kWarpSize), kRowThreads}, p);
  LaunchPipelined(device, tiling.pairs(), PowersProduct<BFloat16>{{logits.a, logits.b}, tiling, p});
  Launch(FinishRowsKernel, device, {p.rows, kRowThreads}, p);
}

}  // namespace infini_train::kernels::cuda
