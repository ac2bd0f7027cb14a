// Sums in up to two passes, without atomics: blocks each sum a slice, and then the slices' sums are summed.

#include <bit>

#include "infini_train/kernels/cuda/pack.cuh"
#include "infini_train/kernels/cuda/reduce.cuh"
#include "infini_train/kernels/kernels.h"

namespace infini_train::kernels::cuda {
namespace {

constexpr int kSumThreads = 512;
constexpr int kLoadsInFlight = 8;

template <typename Values>
__device__ void Add(Values& sums, const Values& more) {
#pragma unroll
  for (int i = 0; i < sums.size(); ++i) sums[i] += more[i];
}

// in (outer, count, inner) becomes out (outer, slices, inner).
struct SumPass {
  Operand out;
  Operand in;
  int64_t count;
  int64_t inner;
  int64_t slices;
  bool accumulate;
  bool square;

  // The sum of the packs at `start + i * pitch`, for i = first, first + step, ... below count.
  template <int kWidth>
  __device__ Pack<kWidth> Gather(int64_t start, int64_t pitch, int64_t first, int64_t step) const {
    Pack<kWidth> sums = {};
    for (int64_t i = first; i < count; i += kLoadsInFlight * step) {
      Fetch<kWidth> fetched[kLoadsInFlight];
#pragma unroll
      for (int j = 0; j < kLoadsInFlight; ++j) {
        if (i + j * step < count) fetched[j] = {in, start + (i + j * step) * pitch};
      }
#pragma unroll
      for (const auto& fetch : fetched) {
        const Pack<kWidth> x = fetch.values(in.dtype);
#pragma unroll
        for (int lane = 0; lane < kWidth; ++lane) sums[lane] += square ? x[lane] * x[lane] : x[lane];
      }
    }
    return sums;
  }

  template <size_t kWidth>
  __device__ void Put(int64_t index, std::array<float, kWidth> sums) const {
    if (accumulate) Add(sums, Load<kWidth>(out, index));
    Store(out, index, sums);
  }
};

template <int kWidth>
__global__ void __launch_bounds__(kSumThreads) SumRowsKernel(const SumPass pass) {
  const int64_t row = blockIdx.x / pass.slices;
  const int64_t slice = blockIdx.x % pass.slices;
  const Pack<kWidth> sums = pass.Gather<kWidth>(
      row * pass.count, 1, (slice * blockDim.x + threadIdx.x) * kWidth, pass.slices * blockDim.x * kWidth);
  float sum = 0;
#pragma unroll
  for (float part : sums) sum += part;
  sum = BlockReduce(sum, Plus());
  if (threadIdx.x == 0) pass.Put(blockIdx.x, Pack<1>{sum});
}

template <int kWidth>
__global__ void __launch_bounds__(kSumThreads) SumColumnsKernel(const SumPass pass) {
  const int64_t strips = CeilDiv(pass.inner, blockDim.x * kWidth);
  const int64_t column = (blockIdx.x % strips * blockDim.x + threadIdx.x) * kWidth;
  const int64_t out_row = blockIdx.x / strips;
  Pack<kWidth> sums = {};
  if (column < pass.inner) {
    sums = pass.Gather<kWidth>(out_row / pass.slices * pass.count * pass.inner + column, pass.inner,
                               out_row % pass.slices * blockDim.y + threadIdx.y, pass.slices * blockDim.y);
  }
  // Each round adds the lower half of the block's rows to the upper.
  __shared__ Pack<kWidth> by_thread[kSumThreads];
  Pack<kWidth>* own = by_thread + threadIdx.y * blockDim.x + threadIdx.x;
  for (int half = blockDim.y / 2; half > 0; half /= 2) {
    if (threadIdx.y / half == 1) *own = sums;
    __syncthreads();
    if (threadIdx.y < half) Add(sums, own[half * blockDim.x]);
  }
  if (threadIdx.y == 0 && column < pass.inner) pass.Put(out_row * pass.inner + column, sums);
}

// A block is wide for a few long rows. For a small input it is tall, so that a single pass will do.
dim3 ColumnsBlock(int64_t count, int64_t bytes) {
  const unsigned tallest = bytes <= (4 << 20) ? 128 : 8;
  const unsigned height = count <= kLoadsInFlight
                              ? 1
                              : std::min<uint64_t>(std::bit_ceil<uint64_t>(count / kLoadsInFlight), tallest);
  return {kSumThreads / height, height};
}

void Sum(const SumArgs& args) {
  CheckFloat32(args.in.dtype(), "sum");
  const Device device = args.in.device();
  const int64_t outer = args.in.size(0);
  const int64_t count = args.in.size(1);
  const int64_t inner = args.in.size(2);
  const Operand in = Operand::Input(args.in);
  const bool by_rows = inner == 1;
  const bool vectors =
      by_rows ? AllowVectors(count, {in}) : AllowVectors(inner, {in, Operand::Output(args.out.tensor)});
  const int64_t width = vectors ? kVector : 1;

  const dim3 block = ColumnsBlock(count, args.in.bytes());

  // Slices fill the device once over, if each then still has work for several rounds of loads.
  const int64_t blocks = by_rows ? outer : outer * CeilDiv(inner, block.x * width);
  const int64_t rounds = count / (kLoadsInFlight * (by_rows ? kSumThreads * width : block.y));
  const int64_t slices =
      std::max<int64_t>(std::min(2 * PropertiesOf(device).multiProcessorCount / blocks, rounds / 2), 1);
  const Destination out =
      slices == 1 ? args.out : Destination{Tensor::Empty({outer, slices, inner}, DType::kFloat32, device)};

  const SumPass pass{Operand::Output(out.tensor), in, count, inner, slices, out.accumulate, args.square};
  if (by_rows) {
    const int threads =
        std::min<int64_t>(RoundUp(CeilDiv(count, kLoadsInFlight * width), kWarpSize), kSumThreads);
    Launch(vectors ? SumRowsKernel<kVector> : SumRowsKernel<1>, device, {blocks * slices, dim3(threads)},
           pass);
  } else {
    Launch(vectors ? SumColumnsKernel<kVector> : SumColumnsKernel<1>, device, {blocks * slices, block}, pass);
  }
  if (slices > 1) Sum({.out = args.out, .in = out.tensor});
}

}  // namespace

void RegisterSum() { sum.Register(DeviceType::kCuda, Sum); }

}  // namespace infini_train::kernels::cuda
