#include <memory>

#include "infini_train/kernels/cpu/general.h"
#include "infini_train/kernels/cpu/parallel.h"
#include "infini_train/kernels/cpu/span.h"
#include "infini_train/kernels/general.h"

namespace infini_train::kernels::cpu {
namespace {

using ExactTypes = TypeList<float, double, int64_t>;

constexpr int64_t kFoldRun = 1024;

// totals[i] = Combine(totals[i], x[i]), with the choice of fold outside the loop.
template <typename T>
void CombineRuns(Fold fold, T* __restrict totals, const T* __restrict x, int64_t count) {
  const auto loop = [&]<Fold kFold>() {
    for (int64_t i = 0; i < count; ++i) totals[i] = Combine(kFold, totals[i], x[i]);
  };
  switch (fold) {
    case Fold::kSum:
      return loop.template operator()<Fold::kSum>();
    case Fold::kProduct:
      return loop.template operator()<Fold::kProduct>();
    case Fold::kMax:
      return loop.template operator()<Fold::kMax>();
    case Fold::kMin:
      return loop.template operator()<Fold::kMin>();
  }
}

// Folds the run's halves onto each other, again and again, so that every step vectorises.
template <typename T>
T FoldRun(Fold fold, Operand in, int64_t count) {
  T buffer[kFoldRun];
  const T* x = Load(in, count, buffer);
  if (x != buffer) std::copy_n(x, (count + 1) / 2, buffer);
  for (; count > 1; count = (count + 1) / 2, x = buffer)
    CombineRuns(fold, buffer, x + (count + 1) / 2, count / 2);
  return buffer[0];
}

// Long rows are cut into runs, which threads share. Only the winning run is searched for an index.
template <typename T>
void FoldRows(const FoldArgs& args, T* out, int64_t* indices) {
  const int64_t rows = args.in.size(0);
  const int64_t length = args.in.size(1);
  const int64_t runs = CeilDiv(length, kFoldRun);
  const Operand in = Operand::Input(args.in);
  const auto start_of = [&](int64_t row, int64_t run) { return in + (row * length + run * kFoldRun); };
  const auto length_of = [&](int64_t run) { return std::min(kFoldRun, length - run * kFoldRun); };
  const auto partials = std::make_unique_for_overwrite<T[]>(rows * runs);
  ParallelFor(rows * runs, ChunkOf(length_of(0)), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      partials[i] = FoldRun<T>(args.fold, start_of(i / runs, i % runs), length_of(i % runs));
  });
  ParallelFor(rows, ChunkOf(length_of(0)), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const T* parts = &partials[row * runs];
      T total = parts[0];
      for (int64_t run = 1; run < runs; ++run) total = Combine(args.fold, total, parts[run]);
      out[row] = total;
      if (indices == nullptr) continue;
      const auto is_total = [&](T value) { return value == total || math::IsNan(value); };
      const int64_t run = std::find_if(parts, parts + runs, is_total) - parts;
      T buffer[kFoldRun];
      const T* x = Load(start_of(row, run), length_of(run), buffer);
      indices[row] = run * kFoldRun + (std::find_if(x, x + length_of(run), is_total) - x);
    }
  });
}

// Calls `body(first, column, width)` for strips of the columns of each (count, inner) matrix, where `first`
// is the offset of the strip's top, and `column` counts across matrices.
template <typename Body>
void ForEachStrip(const Shape& shape, const Body& body) {
  const int64_t inner = shape[2];
  const int64_t strips = CeilDiv(inner, kFoldRun);
  ParallelFor(
      shape[0] * strips, ChunkOf(shape[1] * std::min(inner, kFoldRun)), [&](int64_t begin, int64_t end) {
        for (int64_t strip = begin; strip < end; ++strip) {
          const int64_t start = strip % strips * kFoldRun;
          const int64_t matrix = strip / strips;
          body(matrix * shape[1] * inner + start, matrix * inner + start, std::min(kFoldRun, inner - start));
        }
      });
}

template <typename T>
void FoldColumns(const FoldArgs& args, T* out, int64_t* indices) {
  const Operand in = Operand::Input(args.in);
  const Shape& shape = args.in.shape();
  ForEachStrip(shape, [&, fold = args.fold](int64_t first, int64_t column, int64_t width) {
    T buffer[kFoldRun];
    T* totals = out + column;
    std::copy_n(Load(in + first, width, buffer), width, totals);
    if (indices != nullptr) std::fill_n(indices + column, width, 0);
    for (int64_t row = 1; row < shape[1]; ++row) {
      const T* x = Load(in + (first + row * shape[2]), width, buffer);
      if (indices != nullptr) {
        int64_t* __restrict where = indices + column;
        for (int64_t i = 0; i < width; ++i) where[i] = Beats(fold, x[i], totals[i]) ? row : where[i];
      }
      CombineRuns(fold, totals, x, width);
    }
  });
}

void FoldMiddle(const FoldArgs& args) {
  int64_t* indices = args.indices.defined() ? args.indices.mutable_data<int64_t>() : nullptr;
  DispatchDType(ExactTypes(), args.out.dtype(), "fold", [&]<typename T>() {
    (args.in.size(2) == 1 ? FoldRows<T> : FoldColumns<T>)(args, args.out.mutable_data<T>(), indices);
  });
}

void Scan(const Tensor& out, const Tensor& in, bool backwards) {
  DispatchDType(ExactTypes(), out.dtype(), "scan", [&]<typename T>() {
    using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
    const int64_t count = in.size(1);
    const int64_t step = backwards ? -in.size(2) : in.size(2);
    const int64_t start = backwards ? (count - 1) * in.size(2) : 0;
    const T* from = in.data<T>() + start;
    T* to = out.mutable_data<T>() + start;
    ForEachStrip(in.shape(), [=](int64_t first, int64_t /*column*/, int64_t width) {
      if (width == 1) {  // The total stays in a register.
        Total total = 0;
        for (int64_t row = 0, at = first; row < count; ++row, at += step) to[at] = total += from[at];
        return;
      }
      Total totals[kFoldRun];
      std::fill_n(totals, width, 0);
      for (int64_t row = 0, at = first; row < count; ++row, at += step) {
        for (int64_t i = 0; i < width; ++i) to[at + i] = totals[i] += from[at + i];
      }
    });
  });
}

}  // namespace

void RegisterFold() {
  fold.Register(DeviceType::kCpu, FoldMiddle);
  scan.Register(DeviceType::kCpu, Scan);
}

}  // namespace infini_train::kernels::cpu
