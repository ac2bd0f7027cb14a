#include <vector>

#include "infini_train/kernels/cpu/matrix.h"
#include "infini_train/kernels/cpu/parallel.h"
#include "infini_train/kernels/cpu/register.h"
#include "infini_train/kernels/cpu/span.h"
#include "infini_train/kernels/kernels.h"
#include "infini_train/kernels/raw.h"

namespace infini_train::kernels::cpu {
namespace {

constexpr int64_t kSumRun = 2048;

// totals[i] = the sum of row i. Long rows are cut into runs, which threads share.
template <typename T>
void SumRows(const SumArgs& args, T* totals) {
  const int64_t rows = args.in.size(0);
  const int64_t length = args.in.size(1);
  const int64_t runs = CeilDiv(length, kSumRun);
  const Operand in = Operand::Input(args.in);
  std::vector<T> partials(rows * runs);
  ParallelFor(rows * runs, ChunkOf(std::min(length, kSumRun)), [&](int64_t begin, int64_t end) {
    T buffer[kSumRun];
    for (int64_t run = begin; run < end; ++run) {
      const int64_t start = run % runs * kSumRun;
      const int64_t count = std::min(kSumRun, length - start);
      Matrix{in + (run / runs * length + start + count), 1, count}.Prefetch();
      const T* x = Load(in + (run / runs * length + start), count, buffer);
      partials[run] = args.square ? SumOf<T>(count, [=](int64_t i) { return x[i] * x[i]; })
                                  : SumOf<T>(count, [=](int64_t i) { return x[i]; });
    }
  });
  for (int64_t row = 0; row < rows; ++row) {
    totals[row] = SumOf<double>(runs, [&](int64_t run) { return partials[row * runs + run]; });
  }
}

// totals (outer, inner) = the sums down the columns of each (count, inner) matrix. Bands of rows are summed
// first, and then their sums, which reads memory in order and keeps the rounding errors small.
template <typename T>
void SumColumns(const SumArgs& args, T* totals) {
  constexpr int64_t kBand = 32;
  const int64_t rows = args.in.size(1);
  const int64_t columns = args.in.size(2);
  const int64_t bands = CeilDiv(rows, kBand), runs = CeilDiv(columns, kSumRun);
  const Tensor partials = bands > 1 ? Tensor::Empty(args.in.shape().With(1, bands), DTypeOf<T>()) : Tensor();
  T* const out = bands > 1 ? partials.mutable_data<T>() : totals;
  const Operand in = Operand::Input(args.in);
  const int64_t chunk = ChunkOf(std::min(rows, kBand) * std::min(columns, kSumRun));
  ParallelFor(args.in.size(0) * bands * runs, chunk, [&](int64_t begin, int64_t end) {
    T buffer[kSumRun];
    for (int64_t task = begin; task < end; ++task) {
      const int64_t matrix = task / runs / bands, top = task / runs % bands * kBand;
      const int64_t start = task % runs * kSumRun;
      const int64_t count = std::min(kSumRun, columns - start);
      T* sums = out + task / runs * columns + start;
      std::fill_n(sums, count, 0);
      for (int64_t row = top; row < std::min(top + kBand, rows); ++row) {
        const T* x = Load(in + ((matrix * rows + row) * columns + start), count, buffer);
        for (int64_t i = 0; i < count; ++i) sums[i] += args.square ? x[i] * x[i] : x[i];
      }
    }
  });
  if (bands > 1) SumColumns({.in = partials}, totals);
}

void Sum(const SumArgs& args) {
  DispatchWide(args.in.dtype(), "sum", [&]<typename T>() {
    const Tensor totals = Tensor::Empty(args.out.tensor.shape(), DTypeOf<T>());
    (args.in.size(2) == 1 ? SumRows<T> : SumColumns<T>)(args, totals.mutable_data<T>());
    raw::Write(args.out, totals);
  });
}

}  // namespace

void RegisterSum() { sum.Register(DeviceType::kCpu, Sum); }

}  // namespace infini_train::kernels::cpu
