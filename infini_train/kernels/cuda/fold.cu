// Folds and scans along the middle of (outer, count, inner). A block is `lanes` columns wide, and its other
// threads share the count. Where blocks would be too few, the count is cut into slices and a second pass
// joins them.

#include <bit>

#include "infini_train/kernels/cuda/general.h"
#include "infini_train/kernels/cuda/launch.cuh"
#include "infini_train/kernels/general.h"

namespace infini_train::kernels::cuda {
namespace {

constexpr int kFoldThreads = 256;
constexpr int kFoldLoads = 8;

struct Slicing {
  Slicing(const Tensor& in, bool may_slice) : outer(in.size(0)), count(in.size(1)), inner(in.size(2)) {
    lanes = std::bit_ceil<uint64_t>(std::min<int64_t>(inner, kWarpSize));
    depth = std::min<int64_t>(kFoldThreads / lanes, std::bit_ceil<uint64_t>(CeilDiv(count, kFoldLoads)));
    lanes = std::max<int>(lanes, kWarpSize / depth);  // Lanes may then span matrices.
    strips = CeilDiv(outer * inner, lanes);
    const int64_t wanted = may_slice ? 8 * PropertiesOf(in.device()).multiProcessorCount / strips : 1;
    length = RoundUp(CeilDiv(count, std::max<int64_t>(wanted, 1)), 4 * depth * kFoldLoads);
    slices = CeilDiv(count, length);
  }

  Grid grid() const { return {strips * slices, dim3(lanes, depth)}; }

  // A thread's column and slice.
  struct Place {
    bool exists;
    int64_t top;     // The column's first element
    int64_t result;  // In (outer, slices, inner)
    int64_t slice, begin, end;
  };
  __device__ Place place() const {
    const int64_t column = blockIdx.x / slices * lanes + threadIdx.x;
    const int64_t slice = blockIdx.x % slices;
    const int64_t matrix = column / inner;
    return {matrix < outer,
            matrix * count * inner + column % inner,
            (matrix * slices + slice) * inner + column % inner,
            slice,
            slice * length,
            std::min(count, (slice + 1) * length)};
  }

  int64_t outer, count, inner, strips, slices, length;
  int lanes, depth;
};

// A value and its index, or nothing yet if that is negative.
template <typename T>
struct Folded {
  T value;
  int64_t index;

  __device__ void Take(Fold fold, Folded other) {
    if (other.index < 0) return;
    if (index >= 0 && fold < Fold::kMax) {
      value = Combine(fold, value, other.value);
    } else if (index < 0 || Beats(fold, other.value, value) ||
               (other.index < index && !Beats(fold, value, other.value))) {
      *this = other;
    }
  }
};

// In a second pass, `origins` turns the index of a slice into that of its winner.
template <typename S, typename T>
__global__ void __launch_bounds__(kFoldThreads)
    FoldKernel(const Slicing slicing, Fold fold, T* out, int64_t* indices, const S* in,
               const int64_t* origins) {
  __shared__ Folded<T> by_thread[kFoldThreads];
  const Slicing::Place place = slicing.place();
  Folded<T> total = {0, -1};
  const int64_t first = place.begin + threadIdx.y;
  if (place.exists && first < place.end) {
    const int64_t step = blockDim.y * slicing.inner;
    const S* next = in + place.top + first * slicing.inner;
    const int turns = CeilDiv(place.end - first, blockDim.y);
    T value = Convert<T>(*next);
    int best = 0;
    for (int turn = 0; turn < turns; turn += kFoldLoads, next += kFoldLoads * step) {
      S loaded[kFoldLoads];
#pragma unroll
      for (int i = 0; i < kFoldLoads; ++i) loaded[i] = next[turn + i < turns ? i * step : 0];
#pragma unroll
      for (int i = 0; i < kFoldLoads; ++i) {
        const auto x = Convert<T>(loaded[i]);
        if (fold >= Fold::kMax) {
          if (Beats(fold, x, value)) value = x, best = turn + i;
        } else if (turn + i > 0 && turn + i < turns) {
          value = Combine(fold, value, x);
        }
      }
    }
    total = {value, first + int64_t{best} * blockDim.y};
  }

  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  for (int half = blockDim.y / 2; half > 0; half /= 2) {
    if (threadIdx.y >= half && threadIdx.y < 2 * half) by_thread[thread] = total;
    __syncthreads();
    if (threadIdx.y < half) total.Take(fold, by_thread[thread + half * blockDim.x]);
  }
  if (threadIdx.y > 0 || !place.exists) return;
  out[place.result] = total.value;
  if (indices == nullptr) return;
  indices[place.result] = origins != nullptr ? origins[place.top + total.index * slicing.inner] : total.index;
}

// Each slice's own result, and its index if asked for.
void FoldSlices(const Slicing& slicing, const FoldArgs& args, const Tensor& origins = {}) {
  using Types = TypeList<bool, uint8_t, int8_t, int32_t, int64_t, Float16, BFloat16, float>;
  DispatchDType(Types(), args.in.dtype(), "fold", [&]<typename S>() {
    using T = std::conditional_t<std::is_integral_v<S>, int64_t, float>;
    Launch(FoldKernel<S, T>, args.in.device(), slicing.grid(), slicing, args.fold, args.out.mutable_data<T>(),
           args.indices.defined() ? args.indices.mutable_data<int64_t>() : nullptr, args.in.data<S>(),
           origins.defined() ? origins.data<int64_t>() : nullptr);
  });
}

void FoldMiddle(const FoldArgs& args) {
  const Slicing slicing(args.in, true);
  if (slicing.slices == 1) return FoldSlices(slicing, args);
  const Shape parts = args.in.shape().With(1, slicing.slices);
  const Tensor values = args.out.NewEmpty(parts);
  const Tensor origins = args.indices.defined() ? args.indices.NewEmpty(parts) : Tensor();
  FoldSlices(slicing, {values, origins, args.in, args.fold});
  FoldSlices(Slicing(values, false), {args.out, args.indices, values, args.fold}, origins);
}

// Each thread sums kFoldLoads neighbours, and the block scans those sums. `carries` holds the running sums of
// the slices, in the same direction.
template <typename T>
__global__ void __launch_bounds__(kFoldThreads)
    ScanKernel(const Slicing slicing, bool backwards, T* out, const T* in, const T* carries) {
  __shared__ T by_thread[kFoldThreads];
  const Slicing::Place place = slicing.place();
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  const int64_t step = backwards ? -slicing.inner : slicing.inner;
  const int64_t start = place.top + (backwards ? place.end - 1 : place.begin) * slicing.inner;
  const int64_t length = place.end - place.begin;
  const bool is_first = place.slice == (backwards ? slicing.slices - 1 : 0);
  T carry = place.exists && !is_first ? carries[place.result - step] : 0;

  for (int64_t tile = 0; tile < length; tile += blockDim.y * kFoldLoads) {
    const int64_t first = tile + threadIdx.y * kFoldLoads;
    const int64_t mine = place.exists ? length - first : 0;
    T sums[kFoldLoads];
#pragma unroll
    for (int i = 0; i < kFoldLoads; ++i) sums[i] = i < mine ? in[start + (first + i) * step] : 0;
#pragma unroll
    for (int i = 1; i < kFoldLoads; ++i) sums[i] += sums[i - 1];
    T total = by_thread[thread] = sums[kFoldLoads - 1];
    __syncthreads();
    for (int reach = 1; reach < blockDim.y; reach *= 2) {
      if (threadIdx.y >= reach) total += by_thread[thread - reach * blockDim.x];
      __syncthreads();
      by_thread[thread] = total;
      __syncthreads();
    }
    const T before = threadIdx.y > 0 ? carry + by_thread[thread - blockDim.x] : carry;
    carry += by_thread[(blockDim.y - 1) * blockDim.x + threadIdx.x];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kFoldLoads; ++i) {
      if (i < mine) out[start + (first + i) * step] = before + sums[i];
    }
  }
}

void ScanSlices(const Tensor& out, const Tensor& in, bool backwards, bool may_slice) {
  const Slicing slicing(in, may_slice);
  Tensor carries = in;  // Not read unless there are slices.
  if (slicing.slices > 1) {
    carries = in.NewEmpty(in.shape().With(1, slicing.slices));
    FoldSlices(slicing, {.out = carries, .in = in, .fold = Fold::kSum});
    ScanSlices(carries, carries, backwards, false);
  }
  DispatchDType(TypeList<float, int64_t>(), in.dtype(), "scan", [&]<typename T>() {
    Launch(ScanKernel<T>, in.device(), slicing.grid(), slicing, backwards, out.mutable_data<T>(),
           in.data<T>(), carries.data<T>());
  });
}

void Scan(const Tensor& out, const Tensor& in, bool backwards) { ScanSlices(out, in, backwards, true); }

}  // namespace

void RegisterFold() {
  fold.Register(DeviceType::kCuda, FoldMiddle);
  scan.Register(DeviceType::kCuda, Scan);
}

}  // namespace infini_train::kernels::cuda
