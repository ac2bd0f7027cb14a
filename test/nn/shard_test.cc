#include "infini_train/nn/shard.h"

#include <algorithm>

#include <gtest/gtest.h>

#include "infini_train/ops/create.h"
#include "infini_train/ops/shape.h"

namespace infini_train::nn {
namespace {

TEST(Shard, ASliceNamesTheValuesOfThatStretch) {
  const Piece whole{Box::Whole({9, 7}), Reshape(Arange(63, DType::kFloat32), {9, 7})};
  const Shard shard{{9, 7}, {{{1, 2}, {3, 4}}, {{6, 0}, {2, 7}}}};
  std::vector<float> held;
  for (const Box& box : shard.boxes) {
    for (const float value : whole.At(box).ToVector()) held.push_back(value);
  }
  for (int first = -2; first < 29; ++first) {
    for (int end = first; end < 29; ++end) {
      const Shard slice = shard.Slice(first, end);
      const Tensor flat = Zeros({slice.numel()});
      for (const Piece& piece : Part(slice, flat).pieces) piece.CopyFrom(whole);
      const auto at = [&](int index) { return held.begin() + std::clamp(index, 0, 26); };
      EXPECT_EQ(flat.ToVector(), std::vector(at(first), at(end))) << first << " to " << end;
    }
  }
}

}  // namespace
}  // namespace infini_train::nn
