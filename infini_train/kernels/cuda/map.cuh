#pragma once

#include "infini_train/core/strided_loop.h"
#include "infini_train/core/view.h"
#include "infini_train/kernels/cuda/launch.cuh"
#include "infini_train/kernels/cuda/pack.cuh"
#include "infini_train/kernels/map.h"

// The GPU's elementwise kernel, for any functor: map<F>.Register(DeviceType::kCuda, cuda::Map<F>).
namespace infini_train::kernels::cuda {

inline constexpr int kMapThreads = 256;

// Packs per thread: enough loads in flight to keep memory busy.
template <typename F, int kWidth>
inline constexpr int kPacks = kWidth == 1       ? 1
                              : F::kInputs == 1 ? 4
                                                : 2;

// Functors without settings, of as many inputs each, as one functor. They then share one kernel, which
// compiles in a fraction of the time of a kernel each. That kernel also moves bool operands in vectors.
template <typename... Functors>
struct OneOf {
  static constexpr int kInputs = std::max({Functors::kInputs...});
  float operator()(auto... inputs) const;  // Only declares the one output.
  int index;
};

template <typename F>
inline constexpr bool kIsOneOf = false;
template <typename... Functors>
inline constexpr bool kIsOneOf<OneOf<Functors...>> = true;

class FetchFlagsOrFloats {
 public:
  FetchFlagsOrFloats() = default;
  __device__ FetchFlagsOrFloats(Operand from, int64_t index, bool broadcast) {
    const auto* flag = static_cast<const uint8_t*>(from.data) + index;
    if (from.dtype != DType::kBool) {
      floats_ = {from, index, broadcast};
    } else {
      flags_ = broadcast ? *flag * 0x01010101U : *reinterpret_cast<const uint32_t*>(flag);
    }
  }

  __device__ Pack<kVector> values(DType dtype) const {
    if (dtype != DType::kBool) return floats_.values(dtype);
    const auto flag = [&](int lane) { return (flags_ & (0xffU << 8 * lane)) != 0 ? 1.0F : 0.0F; };
    return {flag(0), flag(1), flag(2), flag(3)};
  }

 private:
  Fetch<kVector> floats_;
  uint32_t flags_ = 0;
};

__device__ inline void StoreFlagsOrFloats(Operand to, int64_t index, const Pack<kVector>& v) {
  if (to.dtype != DType::kBool) return Store(to, index, v);
  static_cast<uchar4*>(to.data)[index / kVector] = make_uchar4(v[0] != 0, v[1] != 0, v[2] != 0, v[3] != 0);
}

template <typename T, int kWidth, typename F>
__device__ __forceinline__ auto ApplyToPacks(const F& functor,
                                             const std::array<Pack<kWidth, T>, F::kInputs>& in) {
  std::array<Pack<kWidth, T>, kOutputs<F>> out;
#pragma unroll
  for (int lane = 0; lane < kWidth; ++lane) {
    const auto results = Apply(functor, [&](int i) { return in[i][lane]; });
#pragma unroll
    for (int i = 0; i < kOutputs<F>; ++i) out[i][lane] = results[i];
  }
  return out;
}

// Out of line, so that a kernel holds each functor once and not once for each pack.
template <typename T, int kWidth, typename... Functors>
__device__ __noinline__ std::array<Pack<kWidth, T>, 1> ApplyOneOf(
    OneOf<Functors...> choice, std::array<Pack<kWidth, T>, OneOf<Functors...>::kInputs> in) {
  std::array<Pack<kWidth, T>, 1> out = {};
  int index = 0;
  const auto apply = [&]<typename F>(F functor) {
    if constexpr (std::is_floating_point_v<T> || kTakesIntegers<F>)
      out = ApplyToPacks<T, kWidth>(functor, in);
    return true;
  };
  static_cast<void>(((choice.index == index++ && apply(Functors())) || ...));
  return out;
}

// Half the width makes the arithmetic on places several times shorter. A call that reaches further is split.
using MapIndex = uint32_t;

template <int kCount>
struct Walk {
  StridedLoop<kCount> loop;
  std::array<Operand, kCount> operands;

  bool AllowsVectors(bool of_flags) const {
    bool allowed = loop.columns % kVector == 0;
    for (int i = 0; i < kCount; ++i) {
      const Operand start = {loop.column_strides[i] == 0 ? nullptr : operands[i].data, operands[i].dtype};
      allowed &= of_flags && start.dtype == DType::kBool
                     ? reinterpret_cast<uintptr_t>(start.data) % kVector == 0
                     : AllowVectors(loop.columns, {start});
      if (loop.column_strides[i] == 0) continue;
      allowed &= loop.column_strides[i] == 1;
      for (int dim = 0; dim < loop.row_rank; ++dim) allowed &= loop.row_strides[dim][i] % kVector == 0;
    }
    return allowed;
  }

  // Whether every index and offset fits in 31 bits.
  bool IsSmall() const {
    int64_t reach = loop.rows * loop.columns;
    for (int i = 0; i < kCount; ++i) {
      int64_t extent = loop.columns * loop.column_strides[i];
      for (int dim = 0; dim < loop.row_rank; ++dim) extent += loop.row_sizes[dim] * loop.row_strides[dim][i];
      reach = std::max(reach, extent);
    }
    return reach < (int64_t{1} << 31);
  }

  // Where an element is in each operand.
  __device__ auto OffsetsOf(MapIndex element) const {
    const MapIndex row = loop.row_rank == 0 ? 0 : element / static_cast<MapIndex>(loop.columns);
    const MapIndex column = element - row * static_cast<MapIndex>(loop.columns);
    auto offsets = loop.RowOffsets(row);
#pragma unroll
    for (int i = 0; i < kCount; ++i) offsets[i] += column * static_cast<MapIndex>(loop.column_strides[i]);
    return offsets;
  }
};

template <typename T, int kWidth, typename F>
__global__ void __launch_bounds__(kMapThreads)
    MapKernel(const __grid_constant__ Walk<kOutputs<F> + F::kInputs> walk, const F functor) {
  constexpr int kOut = kOutputs<F>;
  constexpr int kCount = kPacks<F, kWidth>;
  constexpr bool kFlags = kIsOneOf<F> && kWidth == kVector;
  const MapIndex total = walk.loop.rows * walk.loop.columns;
  const auto element = [](int pack) {
    return ((MapIndex{blockIdx.x} * kCount + pack) * kMapThreads + threadIdx.x) * kWidth;
  };

  std::array<MapIndex, kOut + F::kInputs> offsets[kCount];
  std::conditional_t<kFlags, FetchFlagsOrFloats, Fetch<kWidth, T>> fetched[kCount][F::kInputs];
#pragma unroll
  for (int pack = 0; pack < kCount; ++pack) {
    if (element(pack) >= total) break;
    offsets[pack] = walk.OffsetsOf(element(pack));
#pragma unroll
    for (int i = kOut; i < kOut + F::kInputs; ++i) {
      fetched[pack][i - kOut] = {walk.operands[i], offsets[pack][i], walk.loop.column_strides[i] == 0};
    }
  }

#pragma unroll
  for (int pack = 0; pack < kCount; ++pack) {
    if (element(pack) >= total) break;
    std::array<Pack<kWidth, T>, F::kInputs> in;
    std::array<Pack<kWidth, T>, kOut> out;
#pragma unroll
    for (int i = 0; i < F::kInputs; ++i) in[i] = fetched[pack][i].values(walk.operands[kOut + i].dtype);
    if constexpr (kIsOneOf<F>) {
      out = ApplyOneOf<T, kWidth>(functor, in);
    } else {
      out = ApplyToPacks<T, kWidth>(functor, in);
    }
    if constexpr (kFlags) {
      StoreFlagsOrFloats(walk.operands[0], offsets[pack][0], out[0]);
    } else {
#pragma unroll
      for (int i = 0; i < kOut; ++i) Store(walk.operands[i], offsets[pack][i], out[i]);
    }
  }
}

// The dimension along which the first tensor's elements, or any tensor's memory, reach furthest.
inline int WidestDimension(std::span<const Tensor> tensors) {
  const Shape& shape = tensors[0].shape();
  Shape reaches = ContiguousStrides(shape);
  for (int dim = 0; dim < shape.rank(); ++dim) {
    for (const Tensor& x : tensors) {
      if (x.defined()) reaches[dim] = std::max(reaches[dim], raw::Expand(x, shape).stride(dim));
    }
    reaches[dim] *= shape[dim] - 1;
  }
  return std::ranges::max_element(reaches) - reaches.begin();
}

template <typename T, typename F>
void MapAs(const MapOperands<F>& tensors, const F& functor) {
  const Tensor& out = tensors[0];
  const Walk<kOutputs<F> + F::kInputs> walk{{out.shape(), tensors}, OperandsOf(tensors, kOutputs<F>)};
  if (!walk.IsSmall()) {
    const int dim = WidestDimension(tensors);
    const int64_t size = out.size(dim), middle = RoundUp(size / 2, size > 2 * kVector ? kVector : 1);
    for (const auto& [start, length] : {std::pair{int64_t{0}, middle}, {middle, size - middle}}) {
      MapOperands<F> part = tensors;
      for (Tensor& x : part)
        x = x.defined() ? raw::Narrow(raw::Expand(x, out.shape()), dim, start, length) : x;
      MapAs<T>(part, functor);
    }
    return;
  }
  const auto launch = [&]<int kWidth>() {
    const int64_t blocks = CeilDiv(out.numel(), kWidth * kPacks<F, kWidth> * kMapThreads);
    Launch(MapKernel<T, kWidth, F>, out.device(), {blocks, kMapThreads}, walk, functor);
  };
  if constexpr (std::is_same_v<T, float>) {
    if (walk.AllowsVectors(kIsOneOf<F>)) return launch.template operator()<kVector>();
  }
  launch.template operator()<1>();
}

// Runs F, as `functor`: F itself, or a OneOf that has chosen it.
template <typename F, typename Functor = F>
void Map(const MapOperands<F>& tensors, const Functor& functor) {
  const DType dtype = MapDType(tensors, kTakesIntegers<F>);
  if constexpr (kTakesIntegers<F>) {
    if (dtype == DType::kInt64) return MapAs<int64_t>(tensors, functor);
  }
  CheckFloat32(dtype, F::kName);
  MapAs<float>(tensors, functor);
}

}  // namespace infini_train::kernels::cuda
