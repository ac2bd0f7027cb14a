#pragma once

#include <array>
#include <cmath>
#include <string_view>

#include "infini_train/core/tensor.h"

namespace custom_op {

// x + sin(a x)^2 / a, an activation for periodic signals. The frequency `a` broadcasts, and may be learned.
infini_train::Tensor Snake(const infini_train::Tensor& x, const infini_train::Tensor& a);

// Its math, once for all devices and dtypes.
struct SnakeForward {
  static constexpr std::string_view kName = "snake";
  static constexpr int kInputs = 2;

  template <typename T>
  INFINI_HOST_DEVICE T operator()(T x, T a) const {
    const T sine = std::sin(a * x);
    return x + sine * sine / a;
  }
};

struct SnakeBackward {
  static constexpr std::string_view kName = "snake_backward";
  static constexpr int kInputs = 3;

  // The gradients of x and a.
  template <typename T>
  INFINI_HOST_DEVICE std::array<T, 2> operator()(T grad, T x, T a) const {
    const T sine = std::sin(a * x), slope = std::sin(2 * a * x);
    return {grad * (1 + slope), grad * (x * slope - sine * sine / a) / a};
  }
};

void RegisterSnakeOnCuda();

}  // namespace custom_op
