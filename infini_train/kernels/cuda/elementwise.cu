#include "infini_train/core/strided_loop.h"
#include "infini_train/core/view.h"
#include "infini_train/kernels/cuda/launch.cuh"
#include "infini_train/kernels/cuda/pack.cuh"
#include "infini_train/kernels/generators.h"
#include "infini_train/kernels/kernels.h"
#include "infini_train/kernels/map.h"

namespace infini_train::kernels::cuda {
namespace {

constexpr int kMapThreads = 256;

// Packs per thread: enough loads in flight to keep memory busy.
template <typename F, int kWidth>
constexpr int kPacks = kWidth == 1       ? 1
                       : F::kInputs == 1 ? 4
                                         : 2;

template <int kCount>
struct Walk {
  StridedLoop<kCount> loop;
  std::array<Operand, kCount> operands;

  bool AllowsVectors() const {
    bool allowed = true;
    for (int i = 0; i < kCount; ++i) {
      if (loop.column_strides[i] == 0) {
        allowed &= AllowVectors(loop.columns, {{nullptr, operands[i].dtype}});
        continue;
      }
      allowed &= loop.column_strides[i] == 1 && AllowVectors(loop.columns, {operands[i]});
      for (int dim = 0; dim < loop.row_rank; ++dim) allowed &= loop.row_strides[dim][i] % kVector == 0;
    }
    return allowed;
  }

  // Whether every index and offset fits in 31 bits, which makes the kernel's arithmetic several times
  // shorter.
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
  template <typename Index>
  __device__ auto OffsetsOf(Index element) const {
    const Index row = loop.row_rank == 0 ? 0 : element / static_cast<Index>(loop.columns);
    const Index column = element - row * static_cast<Index>(loop.columns);
    auto offsets = loop.RowOffsets(row);
#pragma unroll
    for (int i = 0; i < kCount; ++i) offsets[i] += column * static_cast<Index>(loop.column_strides[i]);
    return offsets;
  }
};

template <typename T, int kWidth, typename F>
__global__ void __launch_bounds__(kMapThreads)
    MapKernel(const __grid_constant__ Walk<kOutputs<F> + F::kInputs> walk, const F functor) {
  constexpr int kOut = kOutputs<F>;
  constexpr int kCount = kPacks<F, kWidth>;
  using Index = std::conditional_t<kWidth == kVector, uint32_t, int64_t>;
  const Index total = walk.loop.rows * walk.loop.columns;
  const auto element = [](int pack) {
    return ((Index{blockIdx.x} * kCount + pack) * kMapThreads + threadIdx.x) * kWidth;
  };

  std::array<Index, kOut + F::kInputs> offsets[kCount];
  Fetch<kWidth, T> fetched[kCount][F::kInputs];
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
    Pack<kWidth, T> in[F::kInputs];
    Pack<kWidth, T> out[kOut];
#pragma unroll
    for (int i = 0; i < F::kInputs; ++i) in[i] = fetched[pack][i].values(walk.operands[kOut + i].dtype);
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) {
      const auto results = Apply(functor, [&](int i) { return in[i][lane]; });
#pragma unroll
      for (int i = 0; i < kOut; ++i) out[i][lane] = results[i];
    }
#pragma unroll
    for (int i = 0; i < kOut; ++i) Store(walk.operands[i], offsets[pack][i], out[i]);
  }
}

template <typename T, typename F>
void MapAs(const MapOperands<F>& tensors, const F& functor) {
  const Tensor& out = tensors[0];
  // Halves of a huge call, such as a large model's update, can still take the fast kernel.
  if (out.numel() > (1 << 30) && out.size(0) > 1) {
    const int64_t middle = out.size(0) > 2 * kVector ? RoundUp(out.size(0) / 2, kVector) : 1;
    for (const auto& [start, length] : {std::pair{int64_t{0}, middle}, {middle, out.size(0) - middle}}) {
      MapOperands<F> part = tensors;
      for (Tensor& x : part) x = x.defined() ? raw::Narrow(raw::Expand(x, out.shape()), 0, start, length) : x;
      MapAs<T>(part, functor);
    }
    return;
  }
  const Walk<kOutputs<F> + F::kInputs> walk{{out.shape(), tensors}, OperandsOf(tensors, kOutputs<F>)};
  const auto launch = [&]<int kWidth>() {
    const int64_t blocks = CeilDiv(out.numel(), kWidth * kPacks<F, kWidth> * kMapThreads);
    Launch(MapKernel<T, kWidth, F>, out.device(), {blocks, kMapThreads}, walk, functor);
  };
  if constexpr (std::is_same_v<T, float>) {
    if (walk.AllowsVectors() && walk.IsSmall()) return launch.template operator()<kVector>();
  }
  launch.template operator()<1>();
}

template <typename F>
void Map(const MapOperands<F>& tensors, const F& functor) {
  CheckFloat32(MapDType(tensors), F::kName);
  MapAs<float>(tensors, functor);
}

void Copy(const Tensor& out, const Tensor& in) {
  DispatchDType(TypeList<float, double, int64_t>{}, CopyDType(out.dtype(), in.dtype()), "copy",
                [&]<typename T>() { MapAs<T>({out, in}, Identity()); });
}

template <typename T, typename Generator>
__global__ void GenerateKernel(T* out, int64_t count, const Generator generator) {
  const int64_t stride = int64_t{gridDim.x} * kMapThreads;
  for (int64_t i = int64_t{blockIdx.x} * kMapThreads + threadIdx.x; i < count; i += stride) {
    out[i] = generator.template At<T>(i);
  }
}

template <typename Generator>
void Generate(const Tensor& out, const Generator& generator) {
  DispatchDType(AllTypes{}, out.dtype(), Generator::kName, [&]<typename T>() {
    Launch(GenerateKernel<T, Generator>, out.device(), {CeilDiv(out.numel(), 8 * kMapThreads), kMapThreads},
           out.mutable_data<T>(), out.numel(), generator);
  });
}

}  // namespace

void RegisterElementwise() {
  copy.Register(DeviceType::kCuda, Copy);
  ForEachFunctor([&]<typename F>() { map<F>.Register(DeviceType::kCuda, Map<F>); });
  ForEachType(Generators{}, [&]<typename G>() { generate<G>.Register(DeviceType::kCuda, Generate<G>); });
}

}  // namespace infini_train::kernels::cuda
