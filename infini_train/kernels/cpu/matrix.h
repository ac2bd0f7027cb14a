#pragma once

#include "infini_train/kernels/operand.h"

namespace infini_train::kernels::cpu {

inline constexpr int64_t kCacheLine = 64;

// Into the second-level cache. Without the asm, GCC drops calls of a function that only prefetches.
inline void PrefetchLine(const void* line) {
  __builtin_prefetch(line, 0, 2);
  asm volatile("");
}

// A view of a matrix of any dtype, cheap enough for inner loops.
struct Matrix {
  Operand At(int64_t row, int64_t column = 0) const {
    return data + (row * row_stride + column * column_stride);
  }
  template <typename T>
  T* Row(int64_t row) const {
    return static_cast<T*>(data.data) + row * row_stride;
  }
  Matrix Rows(int64_t first, int64_t count) const {
    return {At(first), count, columns, row_stride, column_stride};
  }
  Matrix Columns(int64_t first, int64_t count) const {
    return {At(0, first), rows, count, row_stride, column_stride};
  }
  Matrix Transposed() const { return {data, columns, rows, column_stride, row_stride}; }

  // Calls `body(address)`, unless the matrix is null or neither of its strides is 1.
  template <typename Body>
  void ForEachCacheLine(const Body& body) const {
    const Matrix along = column_stride == 1 ? *this : Transposed();
    if (!data || along.column_stride != 1) return;
    const int64_t size = SizeOf(data.dtype);
    const int64_t bytes = reinterpret_cast<uintptr_t>(data.data) % kCacheLine + along.columns * size;
    for (int64_t row = 0; row < along.rows; ++row) {
      const auto* start = static_cast<const std::byte*>(data.data) + row * along.row_stride * size;
      for (int64_t offset = 0; offset < bytes; offset += kCacheLine) body(start + offset);
    }
  }

  // For short rows, which the processor's own prefetching is too slow to follow.
  void Prefetch() const {
    ForEachCacheLine([](const void* line) { PrefetchLine(line); });
  }

  Operand data;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = columns;
  int64_t column_stride = 1;
};

// A tensor that is a matrix or a batch of them. An undefined one gives null matrices.
class Matrices {
 public:
  static Matrices Input(const Tensor& x) { return {x, Operand::Input(x)}; }
  static Matrices Output(const Tensor& x) { return {x, Operand::Output(x)}; }
  Matrices() = default;

  Matrix operator[](int64_t index) const {
    Matrix matrix = first_;
    matrix.data = first_.data + index * stride_;
    return matrix;
  }

 private:
  Matrices(const Tensor& x, Operand data) {
    if (!x.defined()) return;
    first_ = {data, x.size(-2), x.size(-1), x.stride(-2), x.stride(-1)};
    stride_ = x.rank() > 2 ? x.stride(0) : 0;
  }

  Matrix first_;
  int64_t stride_ = 0;
};

}  // namespace infini_train::kernels::cpu
