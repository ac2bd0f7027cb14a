#include <bit>

#include "infini_train/kernels/cuda/pack.cuh"
#include "infini_train/kernels/cuda/radix_sort.h"
#include "infini_train/kernels/cuda/reduce.cuh"
#include "infini_train/kernels/cuda/search.cuh"
#include "infini_train/kernels/kernels.h"

namespace infini_train::kernels::cuda {
namespace {

constexpr int kEmbeddingWarps = 8;

// A table (rows, width), and `count` vectors that are looked up in it or added to it.
struct Lookup {
  Operand table;
  Operand vectors;
  int64_t rows;
  int64_t width;
  int64_t count;
  const int64_t* ids;
};

// A warp per vector.
template <int kWidth>
__global__ void EmbeddingKernel(const Lookup p, IndexFault* fault) {
  const int64_t i = int64_t{blockIdx.x} * kEmbeddingWarps + threadIdx.y;
  if (i >= p.count) return;
  const int64_t id = p.ids[i];
  const bool valid = id >= 0 && id < p.rows;
  if (!valid && threadIdx.x == 0) *fault = {id, p.rows};
  for (int64_t column = threadIdx.x * kWidth; column < p.width; column += kWarpSize * kWidth) {
    Pack<kWidth> values = {NAN};
    if (valid) values = Load<kWidth>(p.table, id * p.width + column);
    Store(p.vectors, i * p.width + column, values);
  }
}

// The ids are sorted, and `origins` says where each came from. A block takes a strip of columns, and the runs
// of equal ids that start among a few places, one for each warp. So the result needs no atomics and never
// varies.
template <int kWidth>
__global__ void EmbeddingBackwardKernel(const Lookup p, const int64_t* origins) {
  const int64_t strips = CeilDiv(p.width, kWarpSize * kWidth);
  const int64_t top = blockIdx.x / strips * kEmbeddingWarps;
  const int64_t last = std::min(top + kEmbeddingWarps, p.count) - 1;
  const int64_t column = (blockIdx.x % strips * kWarpSize + threadIdx.x) * kWidth;
  const auto starts_run = [&](int64_t i) {
    return (i == 0 || p.ids[i - 1] != p.ids[i]) && p.ids[i] >= 0 && p.ids[i] < p.rows;
  };
  // Every `step`th vector of the run from `first`; at offset 0, with the table's row.
  const auto sum_run = [&](int64_t first, int offset, int step) {
    const int64_t id = p.ids[first];
    Pack<kWidth> sums = {};
    if (column >= p.width) return sums;
    if (offset == 0) sums = Load<kWidth>(p.table, id * p.width + column);
    const int64_t end = EndOfRun(first + 1, p.count, [&](int64_t i) { return p.ids[i] == id; });
#pragma unroll 4
    for (int64_t i = first + offset; i < end; i += step) {
      const Pack<kWidth> grad = Load<kWidth>(p.vectors, origins[i] * p.width + column);
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) sums[lane] += grad[lane];
    }
    return sums;
  };

  const int64_t own = top + threadIdx.y;
  if (own < last && p.ids[own] != p.ids[last] && starts_run(own) && column < p.width)
    Store(p.table, p.ids[own] * p.width + column, sum_run(own, 0, 1));

  // Only the last run can be long, so all the warps share it.
  int64_t first = last;
  while (first > top && p.ids[first - 1] == p.ids[last]) --first;
  if (!starts_run(first)) return;
  Pack<kWidth> sums = sum_run(first, threadIdx.y, kEmbeddingWarps);
  SumDownBlock<kEmbeddingWarps>(sums);
  if (threadIdx.y == 0 && column < p.width) Store(p.table, p.ids[first] * p.width + column, sums);
}

void Embedding(const Tensor& out, const Tensor& table, const Tensor& ids) {
  CheckFloat32(table.dtype(), "embedding");
  const Lookup p{Operand::Input(table), Operand::Output(out), table.size(0),
                 table.size(1),         out.size(0),          ids.data<int64_t>()};
  Launch(AllowVectors(p.width, {p.table, p.vectors}) ? EmbeddingKernel<kVector> : EmbeddingKernel<1>,
         out.device(), {CeilDiv(p.count, kEmbeddingWarps), {kWarpSize, kEmbeddingWarps}}, p,
         FaultSlotOf(out.device()));
}

void EmbeddingBackward(const Tensor& table_grad, const Tensor& grad, const Tensor& ids) {
  const auto [sorted, origins] = RadixSort(ids, std::bit_width<uint64_t>(table_grad.size(0)));
  const Lookup p{
      Operand::Output(table_grad), Operand::Input(grad), table_grad.size(0), grad.size(1), grad.size(0),
      sorted.data<int64_t>()};
  const bool vectors = AllowVectors(p.width, {p.table, p.vectors});
  const int64_t strips = CeilDiv(p.width, kWarpSize * (vectors ? kVector : 1));
  Launch(vectors ? EmbeddingBackwardKernel<kVector> : EmbeddingBackwardKernel<1>, grad.device(),
         {CeilDiv(p.count, kEmbeddingWarps) * strips, {kWarpSize, kEmbeddingWarps}}, p,
         origins.data<int64_t>());
}

}  // namespace

void RegisterEmbedding() {
  embedding.Register(DeviceType::kCuda, Embedding);
  embedding_backward.Register(DeviceType::kCuda, EmbeddingBackward);
}

}  // namespace infini_train::kernels::cuda
