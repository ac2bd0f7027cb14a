#include <bit>

#include <cub/block/block_radix_sort.cuh>

#include "infini_train/kernels/cuda/general.h"
#include "infini_train/kernels/cuda/items.cuh"
#include "infini_train/kernels/cuda/radix_sort.h"
#include "infini_train/kernels/cuda/reduce.cuh"
#include "infini_train/kernels/general.h"

namespace infini_train::kernels::cuda {
namespace {

// Up to this many are picked one after another, which beats sorting all.
constexpr int64_t kMostPicked = 64;

struct Ranked {
  __device__ bool operator<(Ranked other) const {
    return key < other.key || (key == other.key && index < other.index);
  }
  uint64_t key;
  int64_t index;
};

__device__ Ranked Exchange(Ranked value, int lanes) {
  return {__shfl_xor_sync(kAllLanes, value.key, lanes), __shfl_xor_sync(kAllLanes, value.index, lanes)};
}

// A block per row. Each thread offers the first of its values that is not yet taken.
template <typename T>
__global__ void __launch_bounds__(1024)
    PickKernel(int64_t* order, const T* in, int64_t count, int64_t kept, bool descending) {
  const auto first_after = [&](Ranked taken) {
    Ranked first = {UINT64_MAX, INT64_MAX};
#pragma unroll 8
    for (int64_t i = threadIdx.x; i < count; i += blockDim.x) {
      const Ranked entry = {SortKey(in[blockIdx.x * count + i], descending), i};
      if (taken < entry && entry < first) first = entry;
    }
    return first;
  };
  Ranked offer = first_after({0, -1});
  for (int64_t place = 0; place < kept; ++place) {
    const Ranked winner = BlockReduce(offer, [](Ranked a, Ranked b) { return b < a ? b : a; });
    if (winner.index != offer.index) continue;
    order[blockIdx.x * kept + place] = winner.index;
    offer = first_after(winner);
  }
}

// A block sorts a row of up to kSortedPerThread floats for each of its threads.
constexpr int kSortedPerThread = 16;

template <int kThreads>
__global__ void __launch_bounds__(kThreads)
    SortRowKernel(int64_t* order, const float* in, int count, int kept, bool descending) {
  using Sort = cub::BlockRadixSort<uint32_t, kThreads, kSortedPerThread, uint16_t>;
  __shared__ typename Sort::TempStorage workspace;
  uint32_t keys[kSortedPerThread];
  uint16_t places[kSortedPerThread];
#pragma unroll
  for (int i = 0; i < kSortedPerThread; ++i) {
    places[i] = threadIdx.x * kSortedPerThread + i;
    keys[i] =
        places[i] < count ? SortKey(in[int64_t{blockIdx.x} * count + places[i]], descending) : UINT32_MAX;
  }
  Sort(workspace).SortBlockedToStriped(keys, places);
#pragma unroll
  for (int i = 0; i < kSortedPerThread; ++i) {
    const int place = i * kThreads + threadIdx.x;
    if (place < kept) order[int64_t{blockIdx.x} * kept + place] = places[i];
  }
}

// A float's key leaves room for its row above it. The sort takes all 64 bits of an integer's as signed.
template <typename T>
struct MakeKey {
  __device__ void operator()(int64_t item) const {
    const uint64_t key = SortKey(in[item], descending);
    keys[item] = sizeof(T) == 4 ? (item / count << 32) | key : key ^ (uint64_t{1} << 63);
  }
  int64_t* keys;
  const T* in;
  int64_t count;
  bool descending;
};

struct RowOf {
  __device__ void operator()(int64_t item) const { rows[item] = origins[item] / count; }
  int64_t* rows;
  const int64_t* origins;
  int64_t count;
};

struct KeepFirst {
  __device__ void operator()(int64_t item) const {
    const int64_t row = item / kept;
    const int64_t place = row * count + item % kept;
    order[item] = origins[regrouping != nullptr ? regrouping[place] : place] - row * count;
  }
  int64_t* order;
  const int64_t* origins;
  const int64_t* regrouping;
  int64_t count, kept;
};

template <typename T>
void ArgsortAs(const Tensor& order, const Tensor& in, bool descending) {
  const Device device = in.device();
  const int64_t count = in.size(1);
  const int64_t kept = order.size(1);
  if (kept <= kMostPicked) {
    return Launch(PickKernel<T>, device, {in.size(0), ThreadsForRow(count)}, order.mutable_data<int64_t>(),
                  in.data<T>(), count, kept, descending);
  }
  if constexpr (std::is_same_v<T, float>) {
    const unsigned threads = count <= 32 * kSortedPerThread ? 32 : 256;
    if (count <= threads * kSortedPerThread) {
      return Launch(threads == 32 ? SortRowKernel<32> : SortRowKernel<256>, device, {in.size(0), threads},
                    order.mutable_data<int64_t>(), in.data<T>(), static_cast<int>(count),
                    static_cast<int>(kept), descending);
    }
  }
  const int row_bits = std::bit_width<uint64_t>(in.size(0) - 1);
  const Tensor keys = order.NewEmpty({in.numel()});
  ForEachItem(device, in.numel(), MakeKey<T>{keys.mutable_data<int64_t>(), in.data<T>(), count, descending});
  const Tensor origins = RadixSort(keys, sizeof(T) == 4 ? 32 + row_bits : 64).second;
  Tensor regrouping;
  if (sizeof(T) == 8 && row_bits > 0) {
    ForEachItem(device, in.numel(), RowOf{keys.mutable_data<int64_t>(), origins.data<int64_t>(), count});
    regrouping = RadixSort(keys, row_bits).second;
  }
  ForEachItem(device, order.numel(),
              KeepFirst{order.mutable_data<int64_t>(), origins.data<int64_t>(),
                        regrouping.defined() ? regrouping.data<int64_t>() : nullptr, count, kept});
}

void Argsort(const Tensor& order, const Tensor& in, bool descending) {
  DispatchDType(TypeList<float, int64_t>(), in.dtype(), "sort",
                [&]<typename T>() { ArgsortAs<T>(order, in, descending); });
}

}  // namespace

void RegisterSort() { argsort.Register(DeviceType::kCuda, Argsort); }

}  // namespace infini_train::kernels::cuda
