#pragma once

#include <span>
#include <string_view>

#include "infini_train/kernels/cpu/scratch.h"
#include "infini_train/kernels/cpu/strips.h"

namespace infini_train::kernels::cpu {

// sums = left right, or sums += left right. The padding of `sums` is overwritten.
struct StripProduct {
  Matrix sums;
  Strips left;
  Strips right;
  bool accumulate = false;
  std::span<const void* const> upcoming;  // Cache lines to fetch meanwhile.
};

// One kind of processor's way to multiply factors that are in its cache, on the calling thread. A sum's bits
// depend only on its own row and column.
struct Multiplier {
  // Every multiplier can cut the rows and the depth at multiples of this, and pads them no further.
  static constexpr int64_t kPadding = 32;

  // The fastest here for factors of this dtype.
  static const Multiplier& For(DType dtype);
  // All that run here, fastest first.
  static std::span<const Multiplier> All();

  // Room for matrices of up to these sizes.
  Strips NewLeft(Scratch& scratch, int64_t rows, int64_t depth) const;
  Strips NewRight(Scratch& scratch, int64_t depth, int64_t columns) const;
  Matrix NewSums(Scratch& scratch, int64_t rows, int64_t columns) const;

  std::string_view name;
  DType dtype;  // Of the factors. Sums are wide.
  void (*multiply)(const StripProduct&);
  int64_t tile_rows;  // The sums that its registers hold
  int64_t tile_columns;
  int64_t block_depth;  // The right factor that suits its second-level cache, in words
  int64_t block_columns;
  int64_t fill_cost;  // Of a word, in multiplications of words
};

}  // namespace infini_train::kernels::cpu
