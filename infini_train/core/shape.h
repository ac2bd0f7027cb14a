#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "infini_train/core/error.h"
#include "infini_train/core/printable.h"

namespace infini_train {

inline constexpr int kMaxRank = 8;

// A tensor's sizes or strides, held inline.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<int64_t> values) : Shape(std::span(values.begin(), values.size())) {}
  explicit Shape(std::span<const int64_t> values) {
    for (int64_t value : values) push_back(value);
  }

  int rank() const { return rank_; }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return values_.data() + rank_; }

  // A negative `dim` counts from the end.
  int64_t& operator[](int dim) { return values_[dim < 0 ? dim + rank_ : dim]; }
  int64_t operator[](int dim) const { return values_[dim < 0 ? dim + rank_ : dim]; }

  void push_back(int64_t value) {
    INFINI_CHECK(rank_ < kMaxRank, "a tensor has at most {} dimensions", kMaxRank);
    values_[rank_++] = value;
  }

  // A copy with one size replaced.
  Shape With(int dim, int64_t value) const {
    Shape copy = *this;
    copy[dim] = value;
    return copy;
  }
  Shape Without(int dim) const {
    Shape copy;
    for (int i = 0; i < rank_; ++i) {
      if (i != dim && i != dim + rank_) copy.push_back(values_[i]);
    }
    return copy;
  }

  int64_t numel() const {
    int64_t product = 1;
    for (int64_t value : *this) product *= value;
    return product;
  }

  bool operator==(const Shape& other) const { return std::equal(begin(), end(), other.begin(), other.end()); }

 private:
  std::array<int64_t, kMaxRank> values_{};
  int rank_ = 0;
};

std::string ToString(const Shape& shape);

// `dim` as an index into `shape`, where a negative one counts from the end.
int CheckDim(std::string_view op, const Shape& shape, int dim);

Shape ContiguousStrides(const Shape& shape);
// Elements from the first of a view to just past its last.
int64_t ExtentOf(const Shape& shape, const Shape& strides);

// The shape that both broadcast to, by NumPy's rule.
Shape BroadcastShapes(std::string_view op, const Shape& a, const Shape& b);

constexpr int64_t CeilDiv(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t RoundUp(int64_t value, int64_t multiple) { return CeilDiv(value, multiple) * multiple; }

}  // namespace infini_train

template <>
struct fmt::formatter<infini_train::Shape> : infini_train::ToStringFormatter {};
