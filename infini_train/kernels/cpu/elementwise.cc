#include "infini_train/kernels/cpu/map.h"
#include "infini_train/kernels/cpu/register.h"
#include "infini_train/kernels/cpu/vector_math.h"
#include "infini_train/kernels/generators.h"
#include "infini_train/kernels/kernels.h"

namespace infini_train::kernels::cpu {
namespace {

// A copy whose input runs down the output's columns goes through square tiles, so that both sides use the
// whole of each cache line.
template <typename T>
bool TryCopyTransposing(const Tensor& out, const Tensor& in) {
  constexpr int64_t kSide = 64;
  if (out.numel() < kSide * kSide) return false;
  const StridedLoop<2> loop(out.shape(), std::array{out, in});
  const int64_t height = loop.row_sizes[0];
  if (height < kSide || loop.row_strides[0][1] != 1 || loop.column_strides[0] != 1 ||
      loop.column_strides[1] <= 1)
    return false;
  const Operand to = Operand::Output(out), from = Operand::Input(in);
  const int64_t down = CeilDiv(height, kSide), across = CeilDiv(loop.columns, kSide);
  ParallelFor(loop.rows / height * down * across, ChunkOf(kSide * kSide), [&](int64_t begin, int64_t end) {
    T tile[kSide][kSide + 1], buffer[kSide];
    for (int64_t i = begin; i < end; ++i) {
      const int64_t top = i / across % down * kSide, rows = std::min(kSide, height - top);
      const int64_t left = i % across * kSide, columns = std::min(kSide, loop.columns - left);
      const auto [to_start, from_start] = loop.RowOffsets(i / across / down * height + top);
      for (int64_t column = 0; column < columns; ++column) {
        const T* values = Load(from + (from_start + (left + column) * loop.column_strides[1]), rows, buffer);
        for (int64_t row = 0; row < rows; ++row) tile[row][column] = values[row];
      }
      for (int64_t row = 0; row < rows; ++row)
        Store(to + (to_start + row * loop.row_strides[0][0] + left), columns, tile[row]);
    }
  });
  return true;
}

void Copy(const Tensor& out, const Tensor& in) {
  DispatchDType(TypeList<float, double, int64_t>{}, CopyDType(out.dtype(), in.dtype()), "copy",
                [&]<typename T>() {
                  if (!TryCopyTransposing<T>(out, in)) MapAs<T>({out, in}, Identity());
                });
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
