#pragma once

#include "infini_train/kernels/cuda/head_copies.cuh"
#include "infini_train/kernels/cuda/reduce.cuh"
#include "infini_train/kernels/cuda/search.cuh"
#include "infini_train/kernels/cuda/tile_product.cuh"
#include "infini_train/kernels/kernels.h"
#include "infini_train/kernels/math.h"

// What flash attention's kernels share. In each, a block of four warps owns 64 tokens of one head, and
// streams tiles of the other tokens through two stages of shared memory. Several blocks share a
// multiprocessor, so one's softmax overlaps another's products. A head is `kPanels` panels wide, padded with
// zeros.
namespace infini_train::kernels::cuda {

struct FlashProblem {
  explicit FlashProblem(const AttentionArgs& args)
      : q(args.in.q),
        k(args.in.k),
        v(args.in.v),
        positions(args.positions.defined() ? args.positions.data<int64_t>() : nullptr),
        batch(args.out.size(0)),
        length(args.out.size(1)),
        heads(args.out.size(2)),
        kv_heads(args.in.k.size(2)),
        size(args.out.size(3)),
        scale(args.scale),
        scale_log2(args.scale * math::kLog2E) {}

  __device__ int FirstKeyOf(int sequence, int query) const {
    if (positions == nullptr) return 0;
    query = min(query, length - 1);
    return query - min(max(positions[int64_t{sequence} * length + query], int64_t{0}), int64_t{query});
  }

  // Just past the last query that sees `key`.
  __device__ int EndOfQueriesOf(int sequence, int key) const {
    if (positions == nullptr || key >= length) return length;
    return EndOfRun(key + 1, length, [&](int query) { return FirstKeyOf(sequence, query) <= key; });
  }

  // Where a head starts in a (batch, heads, length) array.
  __device__ int64_t StatisticsOf(int sequence, int head) const {
    return (int64_t{sequence} * heads + head) * length;
  }

  InputHeads q, k, v;
  const int64_t* positions;
  int batch, length, heads, kv_heads, size;
  float scale;
  float scale_log2;  // Exponentials are taken in base 2, and so is log_sum_exp.
};

// The tokens that a block owns.
struct Task {
  static constexpr int kSection = 16;

  // Causal work grows or shrinks along the sequence. Blocks start in order, so within each section of
  // heads, few enough to stay in the L2 cache, the longest come first.
  __device__ Task(const FlashProblem& p, int heads, bool last_is_longest) {
    const unsigned tasks = CeilDiv(p.length, kTile);
    const unsigned turn = blockIdx.x / kSection, rank = turn % tasks;
    const unsigned index = turn / tasks * kSection + blockIdx.x % kSection;
    sequence = index / heads;
    head = index % heads;
    first = (last_is_longest ? tasks - 1 - rank : rank) * kTile;
  }

  // The last section is filled up with tasks past the end of the batch.
  static int64_t Count(const FlashProblem& p, int heads) {
    return CeilDiv(p.length, kTile) * RoundUp(int64_t{p.batch} * heads, kSection);
  }

  // The token of one of this thread's two rows.
  __device__ int Token(int half) const { return first + Accumulator::Row(half); }

  int sequence, head, first;
};

// The columns [begin, end) that each of a thread's two rows may see.
struct Visible {
  __device__ void Mask(Accumulator& scores, int first_column, float hidden) const {
    if (first_column >= max(begin[0], begin[1]) && first_column + kTile <= min(end[0], end[1])) return;
#pragma unroll
    for (int i = 0; i < Accumulator::kSize; ++i) {
      const int column = first_column + Accumulator::Column(i);
      if (column < begin[Accumulator::Half(i)] || column >= end[Accumulator::Half(i)]) scores[i] = hidden;
    }
  }

  int begin[2];
  int end[2];
};

__device__ inline Visible KeysVisibleTo(const FlashProblem& p, const Task& task) {
  return {{p.FirstKeyOf(task.sequence, task.Token(0)), p.FirstKeyOf(task.sequence, task.Token(1))},
          {task.Token(0) + 1, task.Token(1) + 1}};
}

// 64 tokens of one head in shared memory: the `index`th such tile of the block.
template <int kPanels>
class SharedTile {
 public:
  static constexpr int kBytes = kPanels * Panel::kBytes;

  __device__ explicit SharedTile(int index)
      : address_(__cvta_generic_to_shared(SharedMemory()) + index * kBytes) {}

  __device__ Panel operator[](int panel) const { return {address_ + panel * Panel::kBytes}; }

  __device__ void StartLoad(HeadCopies& copies, const InputHeads& from, int sequence, int head,
                            int first) const {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel)
      copies.Start((*this)[panel], from, {sequence, first, head, panel * kTile});
  }

  // Writes the block's result, times each row's factor, by way of this tile, so that stores are whole rows.
  template <typename T>
  __device__ void Store(const FlashProblem& p, const Heads& to, const Task& task,
                        const Accumulator (&result)[kPanels], const float (&factors)[2]) const {
    __syncwarp();
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
#pragma unroll
      for (int i = 0; i < Accumulator::kSize; i += 2) {
        const int half = Accumulator::Half(i);
        At<uint32_t>((*this)[panel].Chunk(Accumulator::Row(half), i / 4) + Lane() % 4 * 4) =
            Join<T>(result[panel][i] * factors[half], result[panel][i + 1] * factors[half]);
      }
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4 * kPanels; ++i) {
      const int row = FirstRowOfWarp() + i % 4 * 4 + Lane() / 8;
      const int column = i / 4 * kTile + Lane() % 8 * 8;
      if (task.first + row >= p.length || column >= p.size) continue;
      *reinterpret_cast<uint4*>(to.At({task.sequence, task.first + row, task.head, column})) =
          At<uint4>((*this)[i / 4].Chunk(row, Lane() % 8));
    }
  }

 private:
  template <typename T>
  __device__ static T& At(uint32_t address) {
    return *static_cast<T*>(__cvta_shared_to_generic(address));
  }

  uint32_t address_;
};

// Starts dots = a bᵀ, which counts as kPanels products.
template <typename T, int kPanels>
__device__ void StartDots(Accumulator& dots, SharedTile<kPanels> a, SharedTile<kPanels> b) {
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) StartDots<T>(dots, a[panel], b[panel], panel > 0);
}

// Starts sum += weights rows, which counts as kPanels products.
template <typename T, int kPanels>
__device__ void StartWeightedSum(Accumulator (&sum)[kPanels], const Fragments& weights,
                                 SharedTile<kPanels> rows) {
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) StartMix<T>(sum[panel], weights, rows[panel]);
}

// The keys and values that a block's queries see, streamed through the block's first four shared tiles.
template <int kPanels>
class KeyStream {
 public:
  using Tile = SharedTile<kPanels>;

  __device__ KeyStream(HeadCopies& copies, const FlashProblem& p, const Task& task)
      : copies_(copies),
        p_(p),
        task_(task),
        kv_head_(task.head / (p.heads / p.kv_heads)),
        begin_(p.FirstKeyOf(task.sequence, task.first) / kTile * kTile) {
    StartLoad(begin_, 0);
  }

  // Calls `body(first_key, keys, values)` for each tile that the block can see.
  template <typename Body>
  __device__ void ForEachTile(const Body& body) const {
    for (int key = begin_, stage = 0; key <= task_.first; key += kTile, stage ^= 1) {
      copies_.Finish();
      if (key < task_.first) StartLoad(key + kTile, stage ^ 1);
      body(key, Tile(2 * stage), Tile(2 * stage + 1));
    }
  }

 private:
  __device__ void StartLoad(int key, int stage) const {
    Tile(2 * stage).StartLoad(copies_, p_.k, task_.sequence, kv_head_, key);
    Tile(2 * stage + 1).StartLoad(copies_, p_.v, task_.sequence, kv_head_, key);
  }

  HeadCopies& copies_;
  const FlashProblem& p_;
  const Task& task_;
  const int kv_head_;
  const int begin_;
};

// Calls `body.operator()<T, kPanels>()` for the dtype and head size of `heads`.
template <typename Body>
void DispatchFlash(const Tensor& heads, const Body& body) {
  DispatchDType(TypeList<BFloat16, Float16>{}, heads.dtype(), "attention", [&]<typename T>() {
    if (heads.size(3) <= kTile) return body.template operator()<T, 1>();
    body.template operator()<T, 2>();
  });
}

}  // namespace infini_train::kernels::cuda
