#include <bit>

#include "infini_train/core/strided_loop.h"
#include "infini_train/kernels/cuda/general.h"
#include "infini_train/kernels/cuda/items.cuh"
#include "infini_train/kernels/cuda/radix_sort.h"
#include "infini_train/kernels/general.h"

namespace infini_train::kernels::cuda {
namespace {

// Finds the pairs of an IndexArgs, for items that are the elements of `shape`.
struct Pairing {
  Pairing(const IndexArgs& args, const Shape& shape)
      : loop(shape, std::array{args.Origins(), args.values, args.index}),
        index(args.index.data<int64_t>()),
        limit(args.table.size(args.dim)),
        steps{args.table.stride(args.dim), args.values.stride(args.dim), args.index.stride(args.dim)},
        fault(FaultSlotOf(args.table.device())) {}

  // In the table at index 0, in the values and in the index.
  __device__ std::array<int64_t, 3> OffsetsOf(int64_t item) const {
    const int64_t row = item / loop.columns;
    auto offsets = loop.RowOffsets(row);
    for (int i = 0; i < 3; ++i) offsets[i] += (item - row * loop.columns) * loop.column_strides[i];
    return offsets;
  }

  // Of the element `step` further along the line.
  __device__ int64_t IndexAt(const std::array<int64_t, 3>& offsets, int64_t step) const {
    return index[offsets[2] + step * steps[2]];
  }

  // The offset in the table; negative if it is outside.
  __device__ int64_t PlaceOf(int64_t item) const {
    const auto offsets = OffsetsOf(item);
    return PlaceOf(offsets, IndexAt(offsets, 0));
  }
  __device__ int64_t PlaceOf(const std::array<int64_t, 3>& offsets, int64_t place) const {
    if (place >= 0 && place < limit) return offsets[0] + place * steps[0];
    *fault = {place, limit};
    return -1;
  }

  StridedLoop<3> loop;
  const int64_t* index;
  int64_t limit;
  std::array<int64_t, 3> steps;
  IndexFault* fault;
};

template <typename Word>
struct GatherElement {
  __device__ void operator()(int64_t item) const {
    const int64_t place = pairing.PlaceOf(item);
    values[item] = place >= 0 ? table[place] : 0;
  }
  Pairing pairing;
  Word* values;
  const Word* table;
};

// A thread or a warp for each line from `first_line`. Lanes that meet at one place take turns, in order. The
// additions are atomic only so that nothing waits for the table to be read.
template <typename T, int kLanes>
struct ScatterLine {
  static constexpr int kBatch = 4;  // Steps whose loads are in flight together.

  __device__ void operator()(int64_t item) const {
    const auto offsets = pairing.OffsetsOf(first_line + item / kLanes);
    const int lane = item % kLanes;
    for (int64_t first = 0; first < length; first += kBatch * kLanes) {
      int64_t indices[kBatch];
      T batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int64_t step = std::min(first + i * kLanes + lane, length - 1);
        indices[i] = pairing.IndexAt(offsets, step);
        batch[i] = values[offsets[1] + step * pairing.steps[1]];
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * kLanes >= length) break;
        const int64_t place = first + i * kLanes + lane < length ? pairing.PlaceOf(offsets, indices[i]) : -1;
        if constexpr (kLanes == 1) {
          if (place >= 0) Put(place, batch[i]);
        } else {
          const unsigned earlier = __match_any_sync(kAllLanes, place) & ((1U << lane) - 1);
          for (int wait = place >= 0 ? __popc(earlier) : -1; __any_sync(kAllLanes, wait >= 0); --wait) {
            if (wait == 0) Put(place, batch[i]);
            __syncwarp();
          }
        }
      }
    }
  }
  __device__ void Put(int64_t place, T value) const {
    using Atomic = std::conditional_t<std::is_same_v<T, float>, float, unsigned long long>;
    if (add) {
      atomicAdd(reinterpret_cast<Atomic*>(table + place), static_cast<Atomic>(value));
    } else {
      table[place] = value;
    }
  }

  Pairing pairing;
  T* table;
  const T* values;
  int64_t length;
  bool add;
  int64_t first_line = 0;
};

// Each value's place in the table, plus one, so that those outside come first.
struct ListPlaces {
  __device__ void operator()(int64_t item) const { keys[item] = pairing.PlaceOf(item) + 1; }
  Pairing pairing;
  int64_t* keys;
};

// The thread at the start of a run of equal keys takes the whole run.
template <typename T>
struct ScatterRun {
  __device__ void operator()(int64_t item) const {
    const int64_t key = keys[item];
    if (key == 0 || (item > 0 && keys[item - 1] == key)) return;
    T total = table[key - 1];
    for (; item < count && keys[item] == key; ++item) total = values[origins[item]] + (add ? total : 0);
    table[key - 1] = total;
  }
  T* table;
  const T* values;
  const int64_t* keys;
  const int64_t* origins;
  int64_t count;
  bool add;
};

void Gather(const IndexArgs& args) {
  ForEachType(TypeList<uint8_t, uint16_t, uint32_t, uint64_t>(), [&]<typename Word>() {
    if (SizeOf(args.table.dtype()) != sizeof(Word)) return;
    ForEachItem(args.table.device(), args.values.numel(),
                GatherElement<Word>{{args, args.index.shape()},
                                    static_cast<Word*>(args.values.mutable_data()),
                                    static_cast<const Word*>(args.table.data())});
  });
}

void Scatter(const IndexArgs& args, bool add) {
  const Device device = args.table.device();
  const Shape& shape = args.index.shape();
  const int64_t count = shape.numel();
  const int64_t length = shape[args.dim];
  const int64_t lines = count / length;
  DispatchDType(TypeList<float, int64_t>(), args.table.dtype(), "scatter", [&]<typename T>() {
    T* table = args.table.mutable_data<T>();
    const T* values = args.values.data<T>();
    const Pairing by_line(args, shape.With(args.dim, 1));
    if (length <= 16 || (lines >= (1 << 16) && args.values.stride(args.dim) > 1)) {
      return ForEachItem(device, lines, ScatterLine<T, 1>{by_line, table, values, length, add});
    }
    if (length <= kWarpSize * std::max<int64_t>(lines, 64)) {
      // Only as many lines at a time as keep their parts of the table in the cache.
      const int64_t line_bytes = std::min<int64_t>(by_line.limit * sizeof(T), length * 32);
      const int64_t wave = std::max<int64_t>((16 << 20) / line_bytes, 1024);
      for (int64_t first = 0; first < lines; first += wave) {
        ForEachItem(device, std::min(wave, lines - first) * kWarpSize,
                    ScatterLine<T, kWarpSize>{by_line, table, values, length, add, first});
      }
      return;
    }
    // A few long lines would leave the device idle, so their values are sorted by place.
    const Tensor places = args.index.NewEmpty({count});
    ForEachItem(device, count, ListPlaces{{args, shape}, places.mutable_data<int64_t>()});
    const std::pair<Tensor, Tensor> sorted = RadixSort(places, std::bit_width<uint64_t>(args.table.numel()));
    ForEachItem(device, count,
                ScatterRun<T>{table, values, sorted.first.data<int64_t>(), sorted.second.data<int64_t>(),
                              count, add});
  });
}

}  // namespace

void RegisterIndex() {
  gather.Register(DeviceType::kCuda, Gather);
  scatter.Register(DeviceType::kCuda, Scatter);
}

}  // namespace infini_train::kernels::cuda
