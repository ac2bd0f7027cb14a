#include "infini_train/kernels/cpu/strips.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace infini_train::kernels::cpu {
namespace {

// Words move in squares of this side.
constexpr int kSide = 8;
using EightHalves = uint16_t __attribute__((vector_size(2 * kSide)));
using EightWords = uint32_t __attribute__((vector_size(4 * kSide)));
using EightLongWords = uint64_t __attribute__((vector_size(8 * kSide)));

// In three rounds that are each one instruction for every row.
template <typename Row>
[[gnu::always_inline]] inline void TransposeSquare(Row (&rows)[kSide]) {
  Row pairs[kSide], quads[kSide];
  for (int i : {0, 2, 4, 6}) {
    pairs[i] = __builtin_shufflevector(rows[i], rows[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    pairs[i + 1] = __builtin_shufflevector(rows[i], rows[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
  for (int i : {0, 1, 4, 5}) {
    quads[i + i % 2] = __builtin_shufflevector(pairs[i], pairs[i + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    quads[i + i % 2 + 1] = __builtin_shufflevector(pairs[i], pairs[i + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
  for (int i : {0, 1, 2, 3}) {
    rows[i] = __builtin_shufflevector(quads[i], quads[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    rows[i + 4] = __builtin_shufflevector(quads[i], quads[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
}

// Reads a matrix of S, along its rows, as words that are each kTall by kWide values.
template <typename S, int kTall, int kWide>
class WordReader {
 public:
  using Word = std::conditional_t<sizeof(S) == 8, uint64_t, uint32_t>;
  using Row = std::conditional_t<sizeof(S) == 8, EightLongWords, EightWords>;

  explicit WordReader(const Matrix& values) : values_(values) {}

  // The square whose corner is that many words down and along.
  [[gnu::always_inline]] void Read(Row (&square)[kSide], int64_t down, int64_t along) const {
    const int64_t top = down * kTall, left = along * kWide;
    const S* corner = values_.Row<S>(top) + left;
    int64_t stride = values_.row_stride;
    S edge[kRows * kColumns];
    if (top + kRows > values_.rows || left + kColumns > values_.columns || values_.column_stride != 1) {
      GatherEdge(edge, top, left);
      corner = edge;
      stride = kColumns;
    }
#pragma GCC unroll 8
    for (int i = 0; i < kSide; ++i) ReadRow(square[i], corner + i * kTall * stride, stride);
  }

  void Prefetch(int64_t down, int64_t along) const {
    if (down * kTall + kRows > values_.rows) return;
    for (int i = 0; i < kRows; ++i) PrefetchLine(values_.Row<S>(down * kTall + i) + along * kWide);
  }

 private:
  static constexpr int kRows = kSide * kTall;
  static constexpr int kColumns = kSide * kWide;

  [[gnu::always_inline]] static void ReadRow(Row& row, const S* from, int64_t stride) {
    if constexpr (sizeof(S) * kWide == sizeof(Word)) {
      std::memcpy(&row, from, sizeof(row));
    } else if constexpr (std::is_same_v<S, BFloat16>) {
      // A bfloat16 is the high half of its float32, so the two cases differ only in the low half.
      EightHalves low = {}, high;
      if constexpr (kTall == 2) std::memcpy(&low, from, sizeof(low));
      std::memcpy(&high, from + (kTall - 1) * stride, sizeof(high));
      row = BitCast<Row>(
          __builtin_shufflevector(low, high, 0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15));
    } else {
      float wide[kSide];
#pragma omp simd
      for (int i = 0; i < kSide; ++i) wide[i] = static_cast<float>(from[i]);
      std::memcpy(&row, wide, sizeof(row));
    }
  }

  [[gnu::noinline]] void GatherEdge(S* edge, int64_t top, int64_t left) const {
    std::fill_n(edge, kRows * kColumns, S{});
    for (int64_t i = 0; i < std::min<int64_t>(kRows, values_.rows - top); ++i) {
      for (int64_t j = 0; j < std::min<int64_t>(kColumns, values_.columns - left); ++j)
        edge[i * kColumns + j] = values_.Row<S>(top + i)[(left + j) * values_.column_stride];
    }
  }

  const Matrix values_;
};

template <typename Reader, bool kTransposes>
void FillFrom(const Strips& strips, const Matrix& values) {
  const Reader reader(values);
  const int64_t rows = kTransposes ? strips.padded_columns() : strips.padded_rows();
  const int64_t columns = kTransposes ? strips.padded_rows() : strips.padded_columns();
  const int64_t width = strips.width, stride = strips.stride;
  const int shift = std::countr_zero<uint64_t>(width);
  auto* const words = static_cast<typename Reader::Word*>(strips.data.data);
  const auto move_square = [&](int64_t down, int64_t along) __attribute__((always_inline)) {
    typename Reader::Row square[kSide];
    reader.Read(square, down, along);
    if constexpr (kTransposes) {
      TransposeSquare(square);
      std::swap(down, along);
    }
    auto* to = words + (along >> shift) * stride + down * width + (along & (width - 1));
#pragma GCC unroll 8
    for (int i = 0; i < kSide; ++i) std::memcpy(to + i * width, &square[i], sizeof(square[i]));
  };
  // Two squares by two read and write whole cache lines.
  for (int64_t top = 0; top < rows; top += 2 * kSide) {
    for (int64_t left = 0; left < columns; left += 2 * kSide) {
      for (int64_t down = top; down < std::min(top + 2 * kSide, rows); down += kSide) {
        reader.Prefetch(down + 2 * kSide, left);
        for (int64_t along = left; along < std::min(left + 2 * kSide, columns); along += kSide)
          move_square(down, along);
      }
    }
  }
}

template <bool kTransposes>
void FillAlongRows(const Strips& strips, const Matrix& values) {
  if (strips.data.dtype != DType::kBFloat16) {
    DispatchDType(TypeList<float, double, BFloat16, Float16>{}, values.data.dtype, "matmul",
                  [&]<typename S>() { FillFrom<WordReader<S, 1, 1>, kTransposes>(strips, values); });
  } else if (strips.is_left == kTransposes) {
    FillFrom<WordReader<BFloat16, 2, 1>, kTransposes>(strips, values);
  } else {
    FillFrom<WordReader<BFloat16, 1, 2>, kTransposes>(strips, values);
  }
}

}  // namespace

void Strips::Fill(const Matrix& values) {
  rows = values.rows;
  columns = values.columns;
  values.column_stride == 1 ? FillAlongRows<false>(*this, values)
                            : FillAlongRows<true>(*this, values.Transposed());
}

Strips Strips::Rows(int64_t first, int64_t count) const {
  return {data + first * width * values_per_column(), is_left, count, columns, row_step, width, stride};
}

Strips Strips::Columns(int64_t first, int64_t count) const {
  return {data + first / width * stride * values_per_row(), is_left, rows, count, row_step, width, stride};
}

}  // namespace infini_train::kernels::cpu
