#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "infini_train/core/tensor.h"

namespace infini_train {

// Walks `kCount` tensors, each broadcast to one shape, as rows of columns. Dimensions that all of them
// step through evenly are merged, so contiguous tensors make a single row. Plain data: a GPU kernel takes
// it by value.
template <int kCount>
struct StridedLoop {
  using Offsets = std::array<int64_t, kCount>;

  // Undefined tensors get zero strides.
  StridedLoop(const Shape& shape, std::span<const Tensor> tensors) {
    for (int dim = -1; dim >= -shape.rank(); --dim) {
      if (shape[dim] == 1) continue;
      Offsets steps{};
      for (int i = 0; i < kCount; ++i) {
        const Tensor& tensor = tensors[i];
        if (tensor.defined() && -dim <= tensor.rank() && tensor.shape()[dim] != 1)
          steps[i] = tensor.strides()[dim];
      }
      AddDimension(shape[dim], steps);
    }
  }

  // Where a row starts in each tensor, in elements.
  template <typename Index>
  INFINI_HOST_DEVICE std::array<Index, kCount> RowOffsets(Index row) const {
    std::array<Index, kCount> offsets{};
    for (int dim = 0; dim < row_rank; ++dim) {
      const auto size = static_cast<Index>(row_sizes[dim]);
      const Index outer = dim + 1 < row_rank ? row / size : 0;
      for (int i = 0; i < kCount; ++i)
        offsets[i] += (row - outer * size) * static_cast<Index>(row_strides[dim][i]);
      row = outer;
    }
    return offsets;
  }

  int64_t rows = 1;
  int64_t columns = 1;
  Offsets column_strides{};
  // The dimensions that make up the rows, innermost first.
  int row_rank = 0;
  std::array<int64_t, kMaxRank - 1> row_sizes{};
  std::array<Offsets, kMaxRank - 1> row_strides{};

 private:
  void AddDimension(int64_t size, const Offsets& steps) {
    if (row_rank == 0 && columns == 1) {
      columns = size;
      column_strides = steps;
      return;
    }
    int64_t& inner_size = row_rank == 0 ? columns : row_sizes[row_rank - 1];
    const Offsets& inner_steps = row_rank == 0 ? column_strides : row_strides[row_rank - 1];
    bool merges = true;
    for (int i = 0; i < kCount; ++i) merges &= steps[i] == inner_size * inner_steps[i];
    if (merges) {
      inner_size *= size;
    } else {
      row_sizes[row_rank] = size;
      row_strides[row_rank++] = steps;
    }
    if (row_rank > 0) rows *= size;
  }
};

}  // namespace infini_train
