#include "infini_train/kernels/cuda/attention.h"
#include "infini_train/kernels/cuda/flash_tiles.cuh"

namespace infini_train::kernels::cuda {
namespace {

// The softmax is taken online. Each row's scores are shifted down by a maximum from earlier tiles. Only when
// a thread's weights in a tile sum to more than this is the maximum found again, and the row's sums shrunk to
// match.
constexpr float kLargestTileSum = 1024;

template <int kPanels>
struct OnlineSoftmax {
  __device__ void RaiseShifts(const Accumulator& scores, float scale) {
    float largest[4] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};  // Two for each row.
#pragma unroll
    for (int i = 0; i < Accumulator::kSize; ++i) largest[i % 4] = fmaxf(largest[i % 4], scores[i]);
    float shrink[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float own = fmaxf(largest[2 * half], largest[2 * half + 1]);
      const float raised = fmaxf(shifts[half], WarpReduce<4>(own, Max()) * scale);
      shrink[half] = math::Exp2(shifts[half] - raised);
      shifts[half] = raised;
      sums[half] *= shrink[half];
    }
#pragma unroll
    for (int i = 0; i < kPanels * Accumulator::kSize; ++i)
      result[i / Accumulator::kSize][i % Accumulator::kSize] *= shrink[Accumulator::Half(i)];
  }

  // The tile's weights, which it adds to the sums.
  template <typename T>
  __device__ Fragments Weigh(const Accumulator& scores, float scale) {
    Fragments rounded;
    float tile_sums[2];
    const auto weigh = [&] {
      Accumulator weights;
      tile_sums[0] = tile_sums[1] = 0;
#pragma unroll
      for (int i = 0; i < Accumulator::kSize; ++i)
        tile_sums[Accumulator::Half(i)] += weights[i] =
            math::Exp2(scores[i] * scale - shifts[Accumulator::Half(i)]);
      rounded = Round<T>(weights);
      Pin(rounded);
    };
    if (!is_first) weigh();
    if (is_first || __any_sync(kAllLanes, tile_sums[0] + tile_sums[1] > kLargestTileSum)) {
      RaiseShifts(scores, scale);
      weigh();
    }
    is_first = false;
    sums[0] += tile_sums[0];
    sums[1] += tile_sums[1];
    return rounded;
  }

  Accumulator result[kPanels] = {};
  float shifts[2] = {-1e30F, -1e30F};  // Finite, because a tile may hide all its keys from a row.
  float sums[2] = {};
  bool is_first = true;
};

template <typename T, int kPanels>
__global__ void __launch_bounds__(kTileThreads, kPanels == 1 ? 4 : 2)
    FlashForwardKernel(const __grid_constant__ FlashProblem p, const Heads out, float* log_sum_exp) {
  const Task task(p, p.heads, true);
  if (task.sequence >= p.batch) return;
  HeadCopies copies(5 * SharedTile<kPanels>::kBytes);
  const SharedTile<kPanels> own(4);
  own.StartLoad(copies, p.q, task.sequence, task.head, task.first);
  const KeyStream<kPanels> stream(copies, p, task);
  const Visible visible = KeysVisibleTo(p, task);

  OnlineSoftmax<kPanels> softmax;
  stream.ForEachTile([&](int first_key, auto keys, auto values) {
    Accumulator scores;
    StartDots<T>(scores, own, keys);
    Finish(scores);
    visible.Mask(scores, first_key, -INFINITY);
    StartWeightedSum<T>(softmax.result, softmax.template Weigh<T>(scores, p.scale_log2), values);
    Finish(softmax.result);
  });

  float factors[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = WarpReduce<4>(softmax.sums[half], Plus());
    factors[half] = 1 / sum;
    if (Lane() % 4 == 0 && task.Token(half) < p.length) {
      log_sum_exp[p.StatisticsOf(task.sequence, task.head) + task.Token(half)] =
          softmax.shifts[half] + log2f(sum);
    }
  }
  own.template Store<T>(p, out, task, softmax.result, factors);
}

}  // namespace

void FlashAttention(const AttentionArgs& args) {
  const FlashProblem p(args);
  DispatchFlash(args.out, [&]<typename T, int kPanels>() {
    Launch(
        FlashForwardKernel<T, kPanels>, args.out.device(),
        {Task::Count(p, p.heads), kTileThreads, 5 * SharedTile<kPanels>::kBytes + HeadCopies::kSharedBytes},
        p, Heads::Output(args.out), args.log_sum_exp.mutable_data<float>());
  });
}

}  // namespace infini_train::kernels::cuda
