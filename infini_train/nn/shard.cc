#include "infini_train/nn/shard.h"

#include <algorithm>

#include "infini_train/kernels/raw.h"

namespace infini_train::nn {

Box Box::Whole(const Shape& shape) {
  Box box{.sizes = shape};
  while (box.start.rank() < shape.rank()) box.start.push_back(0);
  return box;
}

Box Box::Narrow(int dim, int64_t first, int64_t count) const {
  return {start.With(dim, start[dim] + first), sizes.With(dim, count)};
}

std::optional<Box> Box::Overlap(const Box& other) const {
  Box both = *this;
  for (int dim = 0; dim < sizes.rank(); ++dim) {
    both.start[dim] = std::max(start[dim], other.start[dim]);
    both.sizes[dim] =
        std::min(start[dim] + sizes[dim], other.start[dim] + other.sizes[dim]) - both.start[dim];
    if (both.sizes[dim] <= 0) return std::nullopt;
  }
  return both;
}

Tensor Piece::At(const Box& inner) const {
  Tensor view = values;
  for (int dim = 0; dim < box.sizes.rank(); ++dim)
    view = raw::Narrow(view, dim, inner.start[dim] - box.start[dim], inner.sizes[dim]);
  return view;
}

void Piece::CopyFrom(const Piece& other) const {
  if (const std::optional<Box> both = box.Overlap(other.box)) raw::Copy(At(*both), other.At(*both));
}

int64_t Shard::numel() const {
  int64_t count = 0;
  for (const Box& box : boxes) count += box.sizes.numel();
  return count;
}

Shard Shard::Slice(int64_t first, int64_t end) const {
  Shard slice{.whole = whole, .copy = copy};
  for (const Box& box : boxes) {
    // A stretch of a matrix is the end of a row, whole rows, and the start of a row.
    const int64_t width = box.sizes.Without(0).numel();
    const int64_t stop = std::min(end, box.sizes.numel());
    for (int64_t at = std::max<int64_t>(first, 0); at < stop; at += slice.boxes.back().sizes.numel()) {
      const int64_t column = at % width;
      const int64_t rows = column == 0 ? (stop - at) / width : 0;
      slice.boxes.push_back(
          rows > 0 ? box.Narrow(0, at / width, rows)
                   : box.Narrow(0, at / width, 1).Narrow(1, column, std::min(width - column, stop - at)));
    }
    first -= box.sizes.numel();
    end -= box.sizes.numel();
  }
  return slice;
}

Part::Part(const Shard& shard, const Tensor& flat) : whole(shard.whole), copy(shard.copy) {
  int64_t offset = flat.offset();
  for (const Box& box : shard.boxes) {
    pieces.push_back({box, flat.Alias(box.sizes, ContiguousStrides(box.sizes), offset)});
    offset += box.sizes.numel();
  }
}

}  // namespace infini_train::nn
