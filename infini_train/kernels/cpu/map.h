#pragma once

#include "infini_train/core/strided_loop.h"
#include "infini_train/kernels/cpu/parallel.h"
#include "infini_train/kernels/cpu/span.h"
#include "infini_train/kernels/map.h"

// The CPU's elementwise kernel, for any functor: map<F>.Register(DeviceType::kCpu, cpu::Map<F>).
namespace infini_train::kernels::cpu {

inline constexpr int64_t kRunLength = 512;

// The functor over one run: `out` and `in` hold a pointer for each operand.
template <typename T, typename F>
void ApplyToRun(const void* erased, int64_t count, std::array<T*, kOutputs<F>> out,
                std::array<const T*, F::kInputs> in) {
  const F functor =
      *static_cast<const F*>(erased);  // A copy, which the compiler knows that stores leave alone.
#pragma GCC ivdep                      // An output may be an input, but then element for element.
  for (int64_t i = 0; i < count; ++i) {
    const auto results = Apply(functor, [&](int operand) { return in[operand][i]; });
#pragma GCC unroll 8
    for (int operand = 0; operand < kOutputs<F>; ++operand) out[operand][i] = results[operand];
  }
}

// Cuts the operands into runs of T. It does not know the functor's type, so that functors share its code.
template <typename T, size_t kOut, size_t kIn>
void ForEachRun(const std::array<Tensor, kOut + kIn>& tensors, const void* functor,
                void (*apply)(const void*, int64_t, std::array<T*, kOut>, std::array<const T*, kIn>)) {
  constexpr size_t kAll = kOut + kIn;
  const StridedLoop<kAll> loop(tensors[0].shape(), tensors);
  const auto& strides = loop.column_strides;
  const std::array<Operand, kAll> operands = OperandsOf(tensors, kOut);

  const int64_t runs_per_row = CeilDiv(loop.columns, kRunLength);
  const auto walk = [&](int64_t begin, int64_t end) {
    alignas(64) T buffers[kAll][kRunLength];
    for (int64_t run = begin; run < end; ++run) {
      const int64_t column = run % runs_per_row * kRunLength;
      const int64_t count = std::min(kRunLength, loop.columns - column);
      const auto offsets = loop.RowOffsets(run / runs_per_row);
      const auto at = [&](size_t i) { return operands[i] + (offsets[i] + column * strides[i]); };

      std::array<T*, kOut> out;
      std::array<const T*, kIn> in;
      for (size_t i = 0; i < kOut; ++i) out[i] = StoreTarget(at(i), buffers[i], strides[i]);
      for (size_t i = kOut; i < kAll; ++i) in[i - kOut] = Load(at(i), count, buffers[i], strides[i]);
      apply(functor, count, out, in);
      for (size_t i = 0; i < kOut; ++i) Store(at(i), count, out[i], strides[i]);
    }
  };
  ParallelFor(loop.rows * runs_per_row, ChunkOf(std::min(loop.columns, kRunLength)), walk);
}

template <typename T, typename F>
void MapAs(const MapOperands<F>& tensors, const F& functor) {
  ForEachRun<T, kOutputs<F>, F::kInputs>(tensors, &functor, ApplyToRun<T, F>);
}

template <typename F>
void Map(const MapOperands<F>& tensors, const F& functor) {
  const DType dtype = MapDType(tensors, kTakesIntegers<F>);
  if constexpr (kTakesIntegers<F>) {
    if (dtype == DType::kInt64) return MapAs<int64_t>(tensors, functor);
  }
  dtype == DType::kFloat64 ? MapAs<double>(tensors, functor) : MapAs<float>(tensors, functor);
}

}  // namespace infini_train::kernels::cpu
