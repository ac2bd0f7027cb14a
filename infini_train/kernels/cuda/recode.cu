// A thread converts a square of 8 x 8 values, and so can write it by columns as well, straight from its
// registers. A warp is 8 squares down and 4 across, which makes each access whole sectors.

#include "infini_train/kernels/cuda/eight.cuh"
#include "infini_train/kernels/cuda/products.h"
#include "infini_train/kernels/raw.h"

namespace infini_train::kernels::cuda {
namespace {

constexpr int kSide = 8;
constexpr int kRecodeThreads = 128;
constexpr int kRecodeRows = 8 * kSide;
constexpr int kRecodeColumns = kRecodeThreads / 8 * kSide;

struct RecodeOperands {
  void *by_rows, *by_columns;
  const void* in;
  int64_t rows_pitch, columns_pitch, in_pitch;
  float* units[2];
  const float* in_unit;
  RangeState* range;
  float* column_shares;  // Sums of each kRecodeRows rows.
  int64_t rows;
  int columns;
};

template <typename To, typename From>
__global__ void __launch_bounds__(kRecodeThreads) RecodeKernel(const __grid_constant__ RecodeOperands p) {
  const int across = CeilDiv(p.columns, kRecodeColumns);
  const int64_t band = blockIdx.x / across;
  const int64_t row = band * kRecodeRows + threadIdx.x % kWarpSize / 4 * kSide;
  const int column =
      blockIdx.x % across * kRecodeColumns + (threadIdx.x / kWarpSize * 4 + threadIdx.x % 4) * kSide;
  const bool is_inside = column < p.columns;

  Eight<From> fetched[kSide] = {};
#pragma unroll
  for (int i = 0; i < kSide; ++i) {
    if (is_inside && row + i < p.rows) fetched[i] = Eight<From>::At(p.in, (row + i) * p.in_pitch + column);
  }
  constexpr bool kQuantizes = sizeof(From) == 2;
  const RangeState range = kQuantizes ? *p.range : RangeState();
  const float in_unit = kQuantizes ? 1 : *p.in_unit;
  const float unit = kQuantizes ? Float8Unit(range.peak, DTypeOf<To>()) : sizeof(To) == 1 ? in_unit : 1;
#pragma unroll
  for (float* place : p.units) {
    if (blockIdx.x == 0 && threadIdx.x == 0 && place != nullptr) *place = unit;
  }

  Pack<kSide> x[kSide], sums = {};
  const float factor = in_unit / unit;
  float largest = 0;
#pragma unroll
  for (int i = 0; i < kSide; ++i) {
    x[i] = fetched[i].values();
#pragma unroll
    for (int j = 0; j < kSide; ++j) {
      largest = fmaxf(largest, fabsf(x[i][j]));
      sums[j] += x[i][j];
      x[i][j] *= factor;
    }
  }
  if (kQuantizes) p.range->Note(largest, range.seen);

#pragma unroll
  for (int i = 0; i < kSide; ++i) {
    Eight<To>::Of([&](int j) { return x[i][j]; })
        .StoreIf(p.by_rows != nullptr && is_inside && row + i < p.rows,
                 static_cast<To*>(p.by_rows) + (row + i) * p.rows_pitch + column);
    if (p.by_columns == nullptr) continue;
    Eight<To>::Of([&](int j) { return x[j][i]; })
        .StoreIf(is_inside && row < p.columns_pitch,
                 static_cast<To*>(p.by_columns) + (column + i) * p.columns_pitch + row);
  }
  if (p.column_shares == nullptr) return;
#pragma unroll
  for (int j = 0; j < kSide; ++j) {
#pragma unroll
    for (int lanes = 4; lanes < kWarpSize; lanes *= 2) sums[j] += Exchange(sums[j], lanes);
    if (is_inside && threadIdx.x % kWarpSize / 4 == j)
      p.column_shares[band * p.columns + column + j] = sums[j] * in_unit;
  }
}

}  // namespace

void Recode(const RecodeArgs& args) {
  const Device device = args.in.device();
  const int64_t bands = CeilDiv(args.in.size(0), kRecodeRows);
  const Tensor shares = args.column_sums.tensor.defined()
                            ? Tensor::Empty({bands, args.in.size(1)}, DType::kFloat32, device)
                            : Tensor();
  const RecodeOperands p{.by_rows = Operand::Output(args.by_rows).data,
                         .by_columns = Operand::Output(args.by_columns).data,
                         .in = args.in.data(),
                         .rows_pitch = args.by_rows.defined() ? args.by_rows.stride(0) : 0,
                         .columns_pitch = args.by_columns.defined() ? args.by_columns.stride(1) : 0,
                         .in_pitch = args.in.stride(0),
                         .units = {UnitOfOutput(args.by_rows), UnitOfOutput(args.by_columns)},
                         .in_unit = UnitOfInput(args.in),
                         .range = RangeState::Of(args.range),
                         .column_shares = static_cast<float*>(Operand::Output(shares).data),
                         .rows = args.in.size(0),
                         .columns = static_cast<int>(args.in.size(1))};
  const Tensor& out = args.by_rows.defined() ? args.by_rows : args.by_columns;
  const DType from = args.in.dtype();
  const DType codes = IsFloat8(from) ? from : out.defined() ? out.dtype() : DType::kFloat8E4M3;
  DispatchDType(Float8Types{}, codes, "recode", [&]<typename T>() {
    const bool decodes = out.defined() && !IsFloat8(out.dtype());
    Launch(!IsFloat8(from) ? RecodeKernel<T, BFloat16>
           : decodes       ? RecodeKernel<BFloat16, T>
                           : RecodeKernel<T, T>,
           device, {bands * CeilDiv(p.columns, kRecodeColumns), kRecodeThreads}, p);
  });
  if (shares.defined()) raw::SumInto(args.column_sums, shares);
}

}  // namespace infini_train::kernels::cuda
