#pragma once

#include <concepts>
#include <cstdint>

#include "infini_train/core/dtype.h"

namespace infini_train {

// A number on the host that keeps every bit of an integer or a double until it meets a dtype.
class Scalar {
 public:
  // NOLINTBEGIN(google-explicit-constructor): a literal should pass for a Scalar.
  constexpr Scalar(std::integral auto value) : integer_(value), is_integer_(true) {}
  constexpr Scalar(std::floating_point auto value) : real_(value) {}
  // NOLINTEND(google-explicit-constructor)

  template <typename T>
  INFINI_HOST_DEVICE T As() const {
    return is_integer_ ? Convert<T>(integer_) : Convert<T>(real_);
  }

 private:
  int64_t integer_ = 0;
  double real_ = 0;
  bool is_integer_ = false;
};

}  // namespace infini_train
