#pragma once

#include <array>
#include <cmath>
#include <string_view>

#include "infini_train/core/dtype.h"
#include "infini_train/kernels/math.h"

// Elementwise math, written once for every back end. A functor has a name, a number of inputs, and a call
// operator that returns a value or an array of them. T is float, or double for float64 tensors; loading
// and storing other dtypes is the back end's job. List a new functor at the end of this file.
namespace infini_train::kernels {

// A functor that declares kOnIntegers is also called with int64, where no operand is floating.
template <typename F>
inline constexpr bool kTakesIntegers = requires { F::kOnIntegers; };

// Functions of one variable also give their Slope, from which Chain makes the backward kernel.
struct Unary {
  static constexpr int kInputs = 1;
};

struct Exp : Unary {
  static constexpr std::string_view kName = "exp";
  INFINI_HOST_DEVICE auto operator()(auto x) const { return math::Exp(x); }
  INFINI_HOST_DEVICE auto Slope(auto x) const { return math::Exp(x); }
};

struct Log : Unary {
  static constexpr std::string_view kName = "log";
  INFINI_HOST_DEVICE auto operator()(auto x) const { return std::log(x); }
  INFINI_HOST_DEVICE auto Slope(auto x) const { return 1 / x; }
};

struct Sqrt : Unary {
  static constexpr std::string_view kName = "sqrt";
  INFINI_HOST_DEVICE auto operator()(auto x) const { return std::sqrt(x); }
  INFINI_HOST_DEVICE auto Slope(auto x) const { return 1 / (2 * std::sqrt(x)); }
};

struct Sin : Unary {
  static constexpr std::string_view kName = "sin";
  INFINI_HOST_DEVICE auto operator()(auto x) const { return std::sin(x); }
  INFINI_HOST_DEVICE auto Slope(auto x) const { return std::cos(x); }
};

struct Cos : Unary {
  static constexpr std::string_view kName = "cos";
  INFINI_HOST_DEVICE auto operator()(auto x) const { return std::cos(x); }
  INFINI_HOST_DEVICE auto Slope(auto x) const { return -std::sin(x); }
};

struct Tanh : Unary {
  static constexpr std::string_view kName = "tanh";
  INFINI_HOST_DEVICE auto operator()(auto x) const { return std::tanh(x); }
  INFINI_HOST_DEVICE auto Slope(auto x) const { return 4 * math::Sigmoid(2 * x) * math::Sigmoid(-2 * x); }
};

struct Relu : Unary {
  static constexpr std::string_view kName = "relu";
  INFINI_HOST_DEVICE auto operator()(auto x) const { return x < 0 ? 0 : x; }
  INFINI_HOST_DEVICE auto Slope(auto x) const { return x > 0; }
};

struct Silu : Unary {
  static constexpr std::string_view kName = "silu";
  INFINI_HOST_DEVICE auto operator()(auto x) const { return x * math::Sigmoid(x); }
  INFINI_HOST_DEVICE auto Slope(auto x) const {
    const auto gate = math::Sigmoid(x);
    return gate * (1 + x * (1 - gate));
  }
};

struct Gelu : Unary {
  static constexpr std::string_view kName = "gelu";
  template <typename T>
  INFINI_HOST_DEVICE static T NormalCdf(T x) {
    return std::erfc(x * static_cast<T>(-0.7071067811865476)) / 2;
  }
  INFINI_HOST_DEVICE auto operator()(auto x) const { return x * NormalCdf(x); }
  template <typename T>
  INFINI_HOST_DEVICE T Slope(T x) const {
    return NormalCdf(x) + x * math::Exp(-x * x / 2) * static_cast<T>(0.3989422804014327);
  }
};

// GPT-2's approximation. (1 + tanh u) / 2 is the sigmoid of 2u, which costs one exponential.
struct GeluTanh : Unary {
  static constexpr std::string_view kName = "gelu_tanh";
  static constexpr double kLinear = 1.5957691216057308;  // 2 sqrt(2 / pi)
  static constexpr double kCubic = kLinear * 0.044715;
  template <typename T>
  INFINI_HOST_DEVICE static T Gate(T x) {
    return math::Sigmoid(x * (static_cast<T>(kLinear) + static_cast<T>(kCubic) * x * x));
  }
  INFINI_HOST_DEVICE auto operator()(auto x) const { return x * Gate(x); }
  template <typename T>
  INFINI_HOST_DEVICE T Slope(T x) const {
    const T gate = Gate(x);
    return gate + x * gate * (1 - gate) * (static_cast<T>(kLinear) + static_cast<T>(3 * kCubic) * x * x);
  }
};

// The gradient of F's input from that of its output.
template <typename F>
struct Chain {
  static constexpr std::string_view kName = "unary_backward";
  static constexpr int kInputs = 2;
  INFINI_HOST_DEVICE auto operator()(auto grad, auto x) const { return grad * F().Slope(x); }
};

// An activation's value and its slope, which is all that backward needs and shares most of its work.
template <typename F>
struct WithSlope : Unary {
  static constexpr std::string_view kName = F::kName;
  template <typename T>
  INFINI_HOST_DEVICE std::array<T, 2> operator()(T x) const {
    return {F()(x), static_cast<T>(F().Slope(x))};
  }
};

struct Identity : Unary {
  static constexpr std::string_view kName = "copy";
  INFINI_HOST_DEVICE auto operator()(auto x) const { return x; }
};

struct Affine : Unary {
  static constexpr std::string_view kName = "affine";
  double scale = 1;
  double shift = 0;
  template <typename T>
  INFINI_HOST_DEVICE T operator()(T x) const {
    return x * static_cast<T>(scale) + static_cast<T>(shift);
  }
};

struct DivideBy : Unary {
  static constexpr std::string_view kName = "div";
  double divisor = 1;
  template <typename T>
  INFINI_HOST_DEVICE T operator()(T x) const {
    return x / static_cast<T>(divisor);
  }
};

struct IsNotNegative : Unary {
  static constexpr std::string_view kName = "is_not_negative";
  template <typename T>
  INFINI_HOST_DEVICE T operator()(T x) const {
    return x >= 0;
  }
};

struct Add {
  static constexpr std::string_view kName = "add";
  static constexpr int kInputs = 2;
  static constexpr bool kOnIntegers = true;
  double alpha = 1;
  template <typename T>
  INFINI_HOST_DEVICE T operator()(T a, T b) const {
    return a + static_cast<T>(alpha) * b;
  }
};

struct Mul {
  static constexpr std::string_view kName = "mul";
  static constexpr int kInputs = 2;
  static constexpr bool kOnIntegers = true;
  INFINI_HOST_DEVICE auto operator()(auto a, auto b) const { return a * b; }
};

struct Div {
  static constexpr std::string_view kName = "div";
  static constexpr int kInputs = 2;
  INFINI_HOST_DEVICE auto operator()(auto a, auto b) const { return a / b; }
};

struct MulAdd {
  static constexpr std::string_view kName = "mul_add";
  static constexpr int kInputs = 3;
  INFINI_HOST_DEVICE auto operator()(auto a, auto b, auto c) const { return a * b + c; }
};

struct SwiGlu {
  static constexpr std::string_view kName = "swiglu";
  static constexpr int kInputs = 2;
  INFINI_HOST_DEVICE auto operator()(auto gate, auto up) const { return Silu()(gate) * up; }
};

struct SwiGluKeepingInputs : SwiGlu {
  INFINI_HOST_DEVICE auto operator()(auto gate, auto up) const {
    return std::array{SwiGlu()(gate, up), gate, up};
  }
};

// The two gradients, and the value again.
struct SwiGluBackward {
  static constexpr std::string_view kName = "swiglu_backward";
  static constexpr int kInputs = 3;
  INFINI_HOST_DEVICE auto operator()(auto grad, auto gate, auto up) const {
    return std::array{grad * up * Silu().Slope(gate), grad * Silu()(gate), SwiGlu()(gate, up)};
  }
};

// Turns the point (x, y) by an angle, or back by it.
struct Rotate {
  static constexpr std::string_view kName = "rotate";
  static constexpr int kInputs = 4;
  bool inverse = false;
  INFINI_HOST_DEVICE auto operator()(auto x, auto y, auto cos, auto sin) const {
    if (inverse) sin = -sin;
    return std::array{x * cos - y * sin, y * cos + x * sin};
  }
};

using UnaryFunctors = TypeList<Exp, Log, Sqrt, Sin, Cos, Tanh, Relu, Silu, Gelu, GeluTanh>;
using OtherFunctors =
    TypeList<Affine, DivideBy, IsNotNegative, Add, Mul, Div, MulAdd, SwiGlu, SwiGluKeepingInputs,
             SwiGluBackward, WithSlope<GeluTanh>, WithSlope<Gelu>, WithSlope<Relu>, Rotate>;

}  // namespace infini_train::kernels
