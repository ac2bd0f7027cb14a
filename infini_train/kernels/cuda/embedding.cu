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

// The ids are sorted, and `origins` says where each came from. The blocks at the start of a run of equal
// ids sum the whole run, a strip of columns each, so the result needs no atomics and never varies.
template <int kWidth>
__global__ void EmbeddingBackwardKernel(const Lookup p, const int64_t* origins) {
  const int64_t strips = CeilDiv(p.width, kWarpSize * kWidth);
  const int64_t first = blockIdx.x / strips;
  const int64_t column = (blockIdx.x % strips * kWarpSize + threadIdx.x) * kWidth;
  const int64_t id = p.ids[first];
  if ((first > 0 && p.ids[first - 1] == id) || id < 0 || id >= p.rows) return;

  Pack<kWidth> sums = {};
  if (column < p.width) {
    if (threadIdx.y == 0) sums = Load<kWidth>(p.table, id * p.width + column);
    const int64_t end = EndOfRun(first + 1, p.count, [&](int64_t i) { return p.ids[i] == id; });
#pragma unroll 4
    for (int64_t i = first + threadIdx.y; i < end; i += kEmbeddingWarps) {
      const Pack<kWidth> grad = Load<kWidth>(p.vectors, origins[i] * p.width + column);
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) sums[lane] += grad[lane];
    }
  }
  SumDownBlock<kEmbeddingWarps>(sums);
  if (threadIdx.y == 0 && column < p.width) Store(p.table, id * p.width + column, sums);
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
         {p.count * strips, {kWarpSize, kEmbeddingWarps}}, p, origins.data<int64_t>());
}

}  // namespace

void RegisterEmbedding() {
  embedding.Register(DeviceType::kCuda, Embedding);
  embedding_backward.Register(DeviceType::kCuda, EmbeddingBackward);
}

}  // namespace infini_train::kernels::cuda
