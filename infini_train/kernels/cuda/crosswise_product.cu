// Hopper multiplies float8 operands only if they lie along the depth, which for a weight's gradient would
// take transposed copies of both. But the left one may come from registers, and is turned on its way there.

#include "infini_train/kernels/cuda/float8.cuh"
#include "infini_train/kernels/cuda/product_pipeline.cuh"
#include "infini_train/kernels/cuda/products.h"

namespace infini_train::kernels::cuda {
namespace {

constexpr int kCrosswiseStageDepth = 128;

// A small result has too few tiles to fill the card, so its depth is cut into slices with a sum each.
int64_t SliceStages(const Tiling& tiling, int64_t stages, int64_t clusters) {
  // Costs are counted in stages.
  constexpr int64_t kTaskCost = 4;
  constexpr int64_t kSummedValuesPerStage = 400'000;
  const auto cost = [&](int64_t each) {
    const int64_t slices = CeilDiv(stages, each);
    const int64_t summing = kTaskCost + (slices + 1) * tiling.rows * tiling.columns / kSummedValuesPerStage;
    return CeilDiv(slices * tiling.pairs(), clusters) * (each + kTaskCost) + (slices > 1 ? summing : 0);
  };
  int64_t best = stages;
  for (int64_t slices = 2; slices <= clusters; ++slices) {
    if (cost(CeilDiv(stages, slices)) < cost(best)) best = CeilDiv(stages, slices);
  }
  return best;
}

// The right operand has the other float8 type.
template <typename Left>
struct CrosswiseProduct {
  using Stages = Ring<4>;

  __device__ int FirstDepth(int task) const { return task / tiling.pairs() * slice_depth; }
  __device__ int EndDepth(int task) const { return min(FirstDepth(task) + slice_depth, depth); }

  __device__ void Fetch(Stages& ring) const {
    for (int task = FirstTask(); task < tasks; task += TaskStep()) {
      const Corner tile = tiling.CornerOf(task % tiling.pairs());
      for (int k = FirstDepth(task), end = EndDepth(task); k < end; k += kCrosswiseStageDepth) {
        ring.Fill(
            left, [&](int i) { return Corner{k + i * kTile, tile.row}; }, right,
            [&](int panel) { return Corner{tile.column + panel * kTile, k}; });
      }
    }
  }

  __device__ void Multiply(Stages& ring) const {
    const float unit = *left_unit * *right_unit;
    for (int task = FirstTask(); task < tasks; task += TaskStep()) {
      const int span = EndDepth(task) - FirstDepth(task);
      __builtin_assume(span > 0);
      WideAccumulator sums;
      for (int k = 0; k < span; k += kCrosswiseStageDepth) {
        ring.Await();
        const Fragments turned = LoadTurned(ring);
        BeginProducts();
#pragma unroll
        for (int step = 0; step < 4; ++step)
          StartWideProduct<Left>(sums, turned, ring.InStage(2), step, k > 0 || step > 0);
        CommitProducts();
        AwaitProducts<0>();
        ring.Release();
      }
      Finish(sums);
      Store(ring, task, sums, unit);
      __syncwarp();
    }
  }

  // The warp's 16 rows of the left operand, from a stage that holds them as one chunk for each depth.
  // ldmatrix turns pairs of bytes, which gives a thread two depths of two neighbouring rows. Two such loads
  // make the four depths that it needs; their order alternates, to spread over the banks. The neighbours then
  // stand in for the rows that an Accumulator has eight apart.
  __device__ static Fragments LoadTurned(const Stages& ring) {
    const int quad = Lane() % 8 / 2;
    const int depth = Lane() / 16 * 16 + quad * 4 + ((Lane() / 8 + quad / 2) % 2) * 2 + Lane() % 2;
    const uint32_t address = ring.InStage(0).Chunk(depth, 4 * ring.group() + FirstRowOfWarp() / 16);
    const uint32_t even_bytes = Lane() % 4 < 2 ? 0x6420 : 0x2064;
    Fragments turned;
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      uint32_t words[4];
      LoadBlocks<true>(words, address + step * 32 * 128);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        turned.words[4 * step + i] =
            __byte_perm(words[i / 2 * 2], words[i / 2 * 2 + 1], even_bytes + i % 2 * 0x1111);
    }
    Pin(turned);
    return turned;
  }

  // A thread has squares of 2 x 2, so it stores pairs whichever way the result lies.
  __device__ void Store(const Stages& ring, int task, const WideAccumulator& sums, float unit) const {
    const Corner corner = tiling.CornerOf(task % tiling.pairs());
    const int row = corner.row + ring.group() * kTile + FirstRowOfWarp() + Lane() / 4 * 2;
    const int column = corner.column + Lane() % 4 * 2;
    if (row >= tiling.rows) return;
    const int64_t first = transposed ? column * pitch + row : row * pitch + column;
    float* to = out + task / tiling.pairs() * int64_t{tiling.rows} * tiling.columns + first;
#pragma unroll
    for (int square = 0; square < 32; ++square, to += transposed ? 8 * pitch : 8) {
      if (column + 8 * square >= tiling.columns) break;
      const float* x = sums[square / 8].values + square % 8 * 4;
      Put(to, x[0] * unit, (transposed ? x[2] : x[1]) * unit);
      Put(to + pitch, (transposed ? x[1] : x[2]) * unit, x[3] * unit);
    }
  }

  // No other thread adds to the same place, so the result is the same each time.
  __device__ void Put(float* to, float first, float second) const {
    if (accumulate) {
      asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(to), "f"(first), "f"(second) : "memory");
    } else {
      *reinterpret_cast<float2*>(to) = {first, second};
    }
  }

  CUtensorMap left;   // (depth, rows)
  CUtensorMap right;  // (columns, depth)
  Tiling tiling;
  int depth, slice_depth, tasks;
  const float *left_unit, *right_unit;
  float* out;  // (slices, rows, columns), or with the last two swapped
  int64_t pitch;
  bool transposed, accumulate;
};

}  // namespace

bool TryCrosswiseProduct(const MatmulArgs& args) {
  const Tensor out = raw::Select(args.out.tensor, 0, 0);
  const Tensor a = raw::Transpose(raw::Select(args.a, 0, 0)), b = raw::Select(args.b, 0, 0);
  // The operand that lies across the depth goes on the left.
  const bool transposed = a.stride(1) != 1;
  const Tensor left = transposed ? b : a, right = raw::Transpose(transposed ? a : b);
  const Device device = out.device();
  using GradOnLeft = CrosswiseProduct<Float8E5M2>;
  using GradOnRight = CrosswiseProduct<Float8E4M3>;
  const bool suits = out.dtype() == DType::kFloat32 && out.is_contiguous() && !args.bias.defined() &&
                     (out.offset() | out.size(0) | out.size(1)) % 2 == 0 && left.dtype() != right.dtype() &&
                     HasAlignedRows(left, left.dtype()) && HasAlignedRows(right, right.dtype());
  if (!suits || !CanRunPipelined<GradOnLeft>(device)) return false;

  const Tiling tiling({left.size(1), right.size(0)});
  const int depth = left.size(0);
  const int slice_depth =
      kCrosswiseStageDepth * SliceStages(tiling, CeilDiv(depth, kCrosswiseStageDepth), ClustersOf(device));
  const int slices = CeilDiv(depth, slice_depth);
  const Tensor sums = slices > 1 ? out.NewEmpty({slices, out.size(0), out.size(1)}) : out;
  const auto launch = [&]<typename Work>() {
    const Work work{InputPanels(left),
                    InputPanels(right),
                    tiling,
                    depth,
                    slice_depth,
                    slices * tiling.pairs(),
                    UnitOfInput(left),
                    UnitOfInput(right),
                    sums.mutable_data<float>(),
                    out.size(1),
                    transposed,
                    slices == 1 && args.out.accumulate};
    LaunchPipelined(device, work.tasks, work);
  };
  if (left.dtype() == DType::kFloat8E5M2) launch.operator()<GradOnLeft>();
  if (left.dtype() == DType::kFloat8E4M3) launch.operator()<GradOnRight>();
  if (slices > 1) raw::SumInto({out, args.out.accumulate}, sums);
  return true;
}

}  // namespace infini_train::kernels::cuda
