// Two kernels, each of which works the weights out again: one owns queries, the other keys and values.
// That is seven products where one kernel needs five, but nothing is summed across blocks, so there are no
// atomics, no float32 buffers, and the same bits on every run.

#include "infini_train/kernels/cuda/attention.h"
#include "infini_train/kernels/cuda/flash_tiles.cuh"

namespace infini_train::kernels::cuda {
namespace {

struct FlashGradients {
  Heads dq, dk, dv;
  InputHeads out, d_out;
  const float* log_sum_exp;
  // out · d_out for each query, which is the weighted mean of its weights' gradients. The first kernel
  // leaves it for the second.
  float* means;
};

// The statistics of a tile of queries, in shared memory after the tiles.
struct QueryStatistics {
  float log_sums[kTile];
  float means[kTile];
};

template <int kPanels>
constexpr int kCopiesOffset = 6 * SharedTile<kPanels>::kBytes + 2 * sizeof(QueryStatistics);

template <typename T, int kPanels>
__global__ void __launch_bounds__(kTileThreads, kPanels == 1 ? 4 : 2)
    QueryGradientKernel(const __grid_constant__ FlashProblem p, const __grid_constant__ FlashGradients g) {
  const Task task(p, p.heads, true);
  if (task.sequence >= p.batch) return;
  HeadCopies copies(kCopiesOffset<kPanels>);
  // `out` borrows the stream's second stage, which is empty until the loop starts.
  const SharedTile<kPanels> own_q(4), own_d_out(5), own_out(2);
  own_q.StartLoad(copies, p.q, task.sequence, task.head, task.first);
  own_d_out.StartLoad(copies, g.d_out, task.sequence, task.head, task.first);
  own_out.StartLoad(copies, g.out, task.sequence, task.head, task.first);
  const KeyStream<kPanels> stream(copies, p, task);
  const Visible visible = KeysVisibleTo(p, task);
  const int64_t statistics = p.StatisticsOf(task.sequence, task.head);
  const float log_sums[2] = {g.log_sum_exp[statistics + min(task.Token(0), p.length - 1)],
                             g.log_sum_exp[statistics + min(task.Token(1), p.length - 1)]};
  copies.Finish();

  float means[2] = {};
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) {
    const Fragments outs = LoadFragments(own_out[panel]), grads = LoadFragments(own_d_out[panel]);
#pragma unroll
    for (int i = 0; i < Fragments::kSize; ++i) {
      const float2 out = Separate<T>(outs.words[i]), grad = Separate<T>(grads.words[i]);
      means[Accumulator::Half(2 * i)] += out.x * grad.x + out.y * grad.y;
    }
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    means[half] = WarpReduce<4>(means[half], Plus());
    if (Lane() % 4 == 0 && task.Token(half) < p.length) g.means[statistics + task.Token(half)] = means[half];
  }

  Accumulator dq[kPanels] = {};
  stream.ForEachTile([&](int first_key, auto keys, auto values) {
    Accumulator weights, d_weights;
    StartDots<T>(weights, own_q, keys);
    StartDots<T>(d_weights, own_d_out, values);
    Finish<kPanels>(weights);
#pragma unroll
    for (int i = 0; i < Accumulator::kSize; ++i)
      weights[i] = math::Exp2(weights[i] * p.scale_log2 - log_sums[Accumulator::Half(i)]);
    Finish(d_weights);
    visible.Mask(weights, first_key, 0);
#pragma unroll
    for (int i = 0; i < Accumulator::kSize; ++i) weights[i] *= d_weights[i] - means[Accumulator::Half(i)];
    StartWeightedSum<T>(dq, Round<T>(weights), keys);
    Finish(dq);
  });
  own_q.template Store<T>(p, g.dq, task, dq, {p.scale, p.scale});
}

// Here tiles are transposed: a row for each key, and a column for each query.
template <typename T, int kPanels>
__global__ void __launch_bounds__(kTileThreads, kPanels == 1 ? 3 : 2)
    KeyGradientKernel(const __grid_constant__ FlashProblem p, const __grid_constant__ FlashGradients g) {
  using Tile = SharedTile<kPanels>;
  auto* statistics = reinterpret_cast<QueryStatistics*>(SharedMemory() + 6 * Tile::kBytes);
  const Task task(p, p.kv_heads, false);
  if (task.sequence >= p.batch) return;
  HeadCopies copies(kCopiesOffset<kPanels>);
  const Tile own_k(4), own_v(5);
  own_k.StartLoad(copies, p.k, task.sequence, task.head, task.first);
  own_v.StartLoad(copies, p.v, task.sequence, task.head, task.first);

  const auto start_load = [&](int head, int first, int stage) {
    Tile(2 * stage).StartLoad(copies, p.q, task.sequence, head, first);
    Tile(2 * stage + 1).StartLoad(copies, g.d_out, task.sequence, head, first);
    const int query = first + threadIdx.x % kTile;
    const float* from =
        (threadIdx.x < kTile ? g.log_sum_exp : g.means) + p.StatisticsOf(task.sequence, head) + query;
    StartCopy<4>(__cvta_generic_to_shared(&statistics[stage]) + 4 * threadIdx.x, from, query < p.length);
  };
  const int group = p.heads / p.kv_heads;
  const int end_head = (task.head + 1) * group;
  int head = task.head * group;
  int first = task.first;
  start_load(head, first, 0);

  const int end = p.EndOfQueriesOf(task.sequence, task.first + kTile - 1);
  const Visible visible{
      {task.Token(0), task.Token(1)},
      {p.EndOfQueriesOf(task.sequence, task.Token(0)), p.EndOfQueriesOf(task.sequence, task.Token(1))}};

  Accumulator dk[kPanels] = {}, dv[kPanels] = {};
  for (int stage = 0; head < end_head; stage ^= 1) {
    const int first_query = first;
    first += kTile;
    if (first >= end) {
      first = task.first;
      ++head;
    }
    AwaitOwnCopies();
    copies.Finish();
    if (head < end_head) start_load(head, first, stage ^ 1);

    const Tile queries(2 * stage), d_out(2 * stage + 1);
    Accumulator weights, d_weights;
    StartDots<T>(weights, own_k, queries);
    StartDots<T>(d_weights, own_v, d_out);
    Finish<kPanels>(weights);
#pragma unroll
    for (int i = 0; i < Accumulator::kSize; ++i) {
      weights[i] = math::Exp2(weights[i] * p.scale_log2 - statistics[stage].log_sums[Accumulator::Column(i)]);
    }
    Finish(d_weights);
    visible.Mask(weights, first_query, 0);
    StartWeightedSum<T>(dv, Round<T>(weights), d_out);
#pragma unroll
    for (int i = 0; i < Accumulator::kSize; ++i) {
      weights[i] *= d_weights[i] - statistics[stage].means[Accumulator::Column(i)];
    }
    StartWeightedSum<T>(dk, Round<T>(weights), queries);
    Finish(dv);
    Finish(dk);
  }
  own_k.template Store<T>(p, g.dk, task, dk, {p.scale, p.scale});
  own_v.template Store<T>(p, g.dv, task, dv, {1, 1});
}

}  // namespace

void FlashAttentionBackward(const Qkv& grad, const Tensor& out_grad, const AttentionArgs& args) {
  const FlashProblem p(args);
  const Tensor means = args.log_sum_exp.NewEmpty(args.log_sum_exp.shape());
  const FlashGradients g{Heads::Output(grad.q),      Heads::Output(grad.k), Heads::Output(grad.v),
                         InputHeads(args.out),       InputHeads(out_grad),  args.log_sum_exp.data<float>(),
                         means.mutable_data<float>()};
  DispatchFlash(args.out, [&]<typename T, int kPanels>() {
    const auto grid = [&](int heads) {
      return Grid{Task::Count(p, heads), kTileThreads, kCopiesOffset<kPanels> + HeadCopies::kSharedBytes};
    };
    Launch(QueryGradientKernel<T, kPanels>, means.device(), grid(p.heads), p, g);
    Launch(KeyGradientKernel<T, kPanels>, means.device(), grid(p.kv_heads), p, g);
  });
}

}  // namespace infini_train::kernels::cuda
