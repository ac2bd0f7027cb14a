#pragma once

#include <cstdint>

#include "infini_train/kernels/kernels.h"

// Matrix products on the CPU. The build takes the float ones from gemm_onednn.cc or from gemm_eigen.cc.
namespace infini_train::kernels::cpu {

// One of the strides is 1.
template <typename T>
struct Matrix {
  T* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride = columns;
  int64_t column_stride = 1;

  T* Row(int64_t row) const { return data + row * row_stride; }
  Matrix Rows(int64_t begin, int64_t end) const {
    return {Row(begin), end - begin, columns, row_stride, column_stride};
  }
  Matrix Transposed() const { return {data, columns, rows, column_stride, row_stride}; }
};

// c = a b, or c += a b, for a row-major c. Inside a parallel region it stays on the calling thread.
void Gemm(Matrix<float> c, Matrix<float> a, Matrix<float> b, bool accumulate = false);
void Gemm(Matrix<double> c, Matrix<double> a, Matrix<double> b, bool accumulate = false);

// Runs the whole matmul kernel in the operands' own dtype, if the library has fast code for it here.
bool TryNativeMatmul(const MatmulArgs& args);

// Whether bfloat16 products are faster than float32 ones on this processor.
bool HasBFloat16Products();

}  // namespace infini_train::kernels::cpu
