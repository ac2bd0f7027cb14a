#pragma once

#include <functional>
#include <vector>

#include "infini_train/kernels/cpu/multiplier.h"

namespace infini_train::kernels::cpu {

// A stretch of one row of a product, finished and still in cache.
struct GemmRun {
  static constexpr int64_t kLongest = 512;

  Operand In(const Matrices& matrices) const { return matrices[batch].At(row, column); }
  template <typename T>
  T* Sums(int part = 0) const {
    return static_cast<T*>(sums) + part * part_stride;
  }

  int64_t batch;
  int64_t row;
  int64_t column;
  int64_t count;
  void* sums;  // Wide, and free to be overwritten.
  int64_t part_stride;
};

struct GemmArgs {
  struct Term {
    Matrices a;  // (batch, m, k), with any strides
    Matrices b;  // (batch, k, n)
  };

  int64_t batch;
  std::vector<Term> terms;  // Their products are added. None is empty.
  int parts = 1;  // The columns are this many matrices side by side, and a run has the sums of each.
  std::vector<Matrices> touched;  // What `finish` reads and writes, to fetch beforehand.
  std::function<void(const GemmRun&)> finish;
};

// Matrix products on all threads. The sums' bits do not depend on how many there are.
void Gemm(const Multiplier& multiplier, const GemmArgs& args);

}  // namespace infini_train::kernels::cpu
