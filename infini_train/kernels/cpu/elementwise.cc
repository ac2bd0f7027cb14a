#include "infini_train/core/strided_loop.h"
#include "infini_train/kernels/cpu/parallel.h"
#include "infini_train/kernels/cpu/register.h"
#include "infini_train/kernels/cpu/span.h"
#include "infini_train/kernels/generators.h"
#include "infini_train/kernels/kernels.h"
#include "infini_train/kernels/map.h"

namespace infini_train::kernels::cpu {
namespace {

constexpr int64_t kRunLength = 512;

// The functor over one run: `out` and `in` hold a pointer for each operand. The functor comes by value
// so that the compiler knows that stores leave it alone.
template <typename T, typename F>
void ApplyToRun(F functor, int64_t count, std::array<T*, kOutputs<F>> out,
                std::array<const T*, F::kInputs> in) {
#pragma GCC ivdep  // An output may be an input, but then element for element.
  for (int64_t i = 0; i < count; ++i) {
    const auto results = Apply(functor, [&](int operand) { return in[operand][i]; });
#pragma GCC unroll 8
    for (int operand = 0; operand < kOutputs<F>; ++operand) out[operand][i] = results[operand];
  }
}

template <typename T, typename F>
void MapAs(const MapOperands<F>& tensors, const F& functor) {
  constexpr int kOut = kOutputs<F>;
  constexpr int kAll = kOut + F::kInputs;
  const StridedLoop<kAll> loop(tensors[0].shape(), tensors);
  const auto& strides = loop.column_strides;
  const std::array<Operand, kAll> operands = OperandsOf(tensors, kOut);

  const int64_t runs_per_row = CeilDiv(loop.columns, kRunLength);
  ParallelFor(loop.rows * runs_per_row, ChunkOf(std::min(loop.columns, kRunLength)),
              [&](int64_t begin, int64_t end) {
                alignas(64) T buffers[kAll][kRunLength];
                for (int64_t run = begin; run < end; ++run) {
                  const int64_t column = run % runs_per_row * kRunLength;
                  const int64_t count = std::min(kRunLength, loop.columns - column);
                  const auto offsets = loop.RowOffsets(run / runs_per_row);
                  const auto at = [&](int i) { return operands[i] + (offsets[i] + column * strides[i]); };

                  std::array<T*, kOut> out;
                  std::array<const T*, F::kInputs> in;
                  for (int i = 0; i < kOut; ++i) out[i] = StoreTarget(at(i), buffers[i], strides[i]);
                  for (int i = kOut; i < kAll; ++i) in[i - kOut] = Load(at(i), count, buffers[i], strides[i]);
                  ApplyToRun<T>(functor, count, out, in);
                  for (int i = 0; i < kOut; ++i) Store(at(i), count, out[i], strides[i]);
                }
              });
}

template <typename F>
void Map(const MapOperands<F>& tensors, const F& functor) {
  DispatchWide(MapDType(tensors), F::kName, [&]<typename T>() { MapAs<T>(tensors, functor); });
}

void Copy(const Tensor& out, const Tensor& in) {
  DispatchDType(TypeList<float, double, int64_t>{}, CopyDType(out.dtype(), in.dtype()), "copy",
                [&]<typename T>() { MapAs<T>({out, in}, Identity()); });
}

template <typename Generator>
void Generate(const Tensor& out, const Generator& generator) {
  DispatchDType(AllTypes{}, out.dtype(), Generator::kName, [&]<typename T>() {
    ParallelFor(out.numel(), ChunkOf(1),
                [generator, data = out.mutable_data<T>()](int64_t begin, int64_t end) {
#pragma omp simd
                  for (int64_t i = begin; i < end; ++i) data[i] = generator.template At<T>(i);
                });
  });
}

}  // namespace

void RegisterElementwise() {
  copy.Register(DeviceType::kCpu, Copy);
  ForEachFunctor([]<typename F>() { map<F>.Register(DeviceType::kCpu, Map<F>); });
  ForEachType(Generators{}, []<typename G>() { generate<G>.Register(DeviceType::kCpu, Generate<G>); });
}

}  // namespace infini_train::kernels::cpu
