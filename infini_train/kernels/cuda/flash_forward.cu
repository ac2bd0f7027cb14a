#include "infini_train/kernels/cuda/attention.h"
#include "infini_train/kernels/cuda/flash_tiles.cuh"

namespace infini_train::kernels::cuda {
namespace {

// The softmax is taken online. Each row's scores are shifted down by a maximum from earlier tiles, and only
// when one passes that by this many powers of two is the shift raised and all the row's sums shrunk to match.
constexpr float kHeadroom = 6;

template <typename T, int kPanels>
__global__ void __launch_bounds__(kTileThreads, kPanels == 1 ? 5 : 2)
    FlashForwardKernel(const __grid_constant__ FlashProblem p, const Heads out, float* log_sum_exp) {
  const Task task(p, p.heads, true);
  const SharedTile<kPanels> own(4);
  own.StartLoad(p, p.q, task.sequence, task.head, task.first);
  const KeyStream<kPanels> stream(p, task);
  const Visible visible = KeysVisibleTo(p, task);

  Accumulator result[kPanels] = {};
  float shifts[2] = {-1e30F, -1e30F};  // Finite, because a tile may hide all its keys from a row.
  float sums[2] = {};
  stream.ForEachTile([&](int first_key, auto keys, auto values) {
    Accumulator scores;
    StartDots<T>(scores, own, keys);
    Finish(scores);
    visible.Mask(scores, first_key, -INFINITY);

    float tile_largest[2] = {-INFINITY, -INFINITY};
#pragma unroll
    for (int i = 0; i < Accumulator::kSize; ++i) {
      tile_largest[Accumulator::Half(i)] = fmaxf(tile_largest[Accumulator::Half(i)], scores[i]);
    }
    const bool outgrown = tile_largest[0] * p.scale_log2 > shifts[0] + kHeadroom ||
                          tile_largest[1] * p.scale_log2 > shifts[1] + kHeadroom;
    if (__any_sync(kAllLanes, outgrown)) {
      float shrink[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float raised = fmaxf(shifts[half], WarpReduce<4>(tile_largest[half], Max()) * p.scale_log2);
        shrink[half] = math::Exp2(shifts[half] - raised);
        shifts[half] = raised;
        sums[half] *= shrink[half];
      }
#pragma unroll
      for (int i = 0; i < kPanels * Accumulator::kSize; ++i) {
        result[i / Accumulator::kSize][i % Accumulator::kSize] *= shrink[Accumulator::Half(i)];
      }
    }
#pragma unroll
    for (int i = 0; i < Accumulator::kSize; ++i) {
      sums[Accumulator::Half(i)] += scores[i] =
          math::Exp2(scores[i] * p.scale_log2 - shifts[Accumulator::Half(i)]);
    }
    StartWeightedSum<T>(result, scores, values);
    Finish(result);
  });

  float factors[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = WarpReduce<4>(sums[half], Plus());
    factors[half] = 1 / sum;
    if (Lane() % 4 == 0 && task.Token(half) < p.length) {
      log_sum_exp[p.StatisticsOf(task.sequence, task.head) + task.Token(half)] = shifts[half] + log2f(sum);
    }
  }
  own.template Store<T>(p, out, task, result, factors);
}

}  // namespace

void FlashAttention(const AttentionArgs& args) {
  const FlashProblem p(args);
  DispatchFlash(args.out, [&]<typename T, int kPanels>() {
    Launch(FlashForwardKernel<T, kPanels>, args.out.device(),
           {Task::Count(p, p.heads), kTileThreads, 5 * SharedTile<kPanels>::kBytes}, p,
           Heads::Output(args.out), args.log_sum_exp.mutable_data<float>());
  });
}

}  // namespace infini_train::kernels::cuda
