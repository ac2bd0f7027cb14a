#pragma once

#include <cstdint>
#include <vector>

#include "infini_train/core/tensor.h"

namespace infini_train {

struct RowRange {
  int64_t first = 0;
  int64_t count = 0;

  bool operator==(const RowRange&) const = default;
};

// Adds scale Bᵢ Aᵢ to each range i of a weight's rows. The factors are stacked in the order of the ranges.
struct LowRankUpdate {
  Tensor a;  // (ranges × rank, inputs)
  Tensor b;  // (rows of all ranges, rank)
  std::vector<RowRange> ranges;
  double scale = 1;

  // Range i's part of a tensor that is shaped like `a`, or like `b`.
  Tensor PartOfA(const Tensor& stacked, size_t i) const;
  Tensor PartOfB(const Tensor& stacked, size_t i) const;
};

struct LinearWeights {
  Tensor weight;         // (outputs, inputs)
  Tensor bias;           // Optional
  LowRankUpdate update;  // Optional
};

}  // namespace infini_train
