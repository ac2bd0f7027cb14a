#pragma once

#include <Eigen/Core>

#include "infini_train/kernels/cpu/gemm.h"

namespace infini_train::kernels::cpu {

// Gemm in Eigen. With run-time strides it copies the operands, and one instantiation serves every layout.
template <typename T>
void EigenProduct(Matrix<T> c, Matrix<T> a, Matrix<T> b, bool accumulate) {
  using Dense = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Strides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
  const auto view = [](Matrix<T> m) {
    return Eigen::Map<Dense, 0, Strides>(m.data, m.rows, m.columns, Strides(m.row_stride, m.column_stride));
  };
  if (!accumulate) view(c).setZero();
  view(c) += Dense(Dense(view(a)) * Dense(view(b)));
}

}  // namespace infini_train::kernels::cpu
