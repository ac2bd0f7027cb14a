#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "infini_train/core/tensor.h"

// What one rank holds of a tensor, in the whole tensor's coordinates. Starting values, model files and
// checkpoints speak only of these, and so know nothing of any parallel layout.
namespace infini_train::nn {

struct Box {
  Shape start;
  Shape sizes;

  static Box Whole(const Shape& shape);
  // With only `count` entries of dimension `dim`, from the box's own entry `first`.
  Box Narrow(int dim, int64_t first, int64_t count) const;
  std::optional<Box> Overlap(const Box& other) const;

  bool operator==(const Box&) const = default;
};

struct Piece {
  Box box;
  Tensor values;  // Of the box's sizes.

  // A view of the values of a box inside this one.
  Tensor At(const Box& inner) const;
  // Copies whatever values the two have in common.
  void CopyFrom(const Piece& other) const;
};

// Ranks that hold the same values number themselves, so that they are counted and saved once.
struct Copy {
  int index = 0;
  int count = 1;
};

// The layout of a flat tensor that holds some boxes of a vector or matrix, one after another.
struct Shard {
  Shape whole;
  std::vector<Box> boxes;
  Copy copy;

  int64_t numel() const;
  // That of the flat tensor's values from `first` to just before `end`.
  Shard Slice(int64_t first, int64_t end) const;
};

// Views of all that a rank holds of one tensor, which may be nothing.
struct Part {
  explicit Part(const Tensor& all) : whole(all.shape()), pieces{{Box::Whole(whole), all}} {}
  Part(const Shard& shard, const Tensor& flat);

  Shape whole;
  std::vector<Piece> pieces;
  Copy copy;
};

using PartDict = std::map<std::string, Part>;

}  // namespace infini_train::nn
