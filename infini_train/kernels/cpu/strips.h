#pragma once

#include "infini_train/kernels/cpu/matrix.h"

namespace infini_train::kernels::cpu {

// A factor of a product, laid out in the order in which a Multiplier reads it: cut into strips of a few
// columns, each strip contiguous, and padded with zeros. Its unit is the word, which is one float32 or
// float64, or two bfloat16 values that are neighbours along the dimension that the product sums over.
struct Strips {
  // Every product's depth is padded to a multiple of this many words.
  static constexpr int64_t kDepthStep = 16;
  static int64_t ValuesPerWord(DType dtype) { return dtype == DType::kBFloat16 ? 2 : 1; }

  // Takes the values and the shape of `values`, which must fit. Only 16-bit values are converted, to float32.
  void Fill(const Matrix& values);

  // Parts that start on a strip's edge, and that end on a multiple of the padding or where the values do.
  Strips Rows(int64_t first, int64_t count) const;
  Strips Columns(int64_t first, int64_t count) const;

  int64_t values_per_row() const { return is_left ? 1 : ValuesPerWord(data.dtype); }
  int64_t values_per_column() const { return is_left ? ValuesPerWord(data.dtype) : 1; }
  // In words, with the padding.
  int64_t padded_rows() const { return RoundUp(CeilDiv(rows, values_per_row()), row_step); }
  int64_t padded_columns() const { return RoundUp(CeilDiv(columns, values_per_column()), width); }

  Operand data;
  bool is_left;
  int64_t rows;  // In values
  int64_t columns;
  int64_t row_step;  // In words, as are the rest. A multiple of 8
  int64_t width;     // Of a strip. A power of two, and at least 8
  int64_t stride;    // From one strip to the next
};

}  // namespace infini_train::kernels::cpu
