#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <string_view>

#include "infini_train/kernels/elementwise.h"

// The elementwise functors that transformers do without. They follow the rules of elementwise.h, and have no
// settings: a number such as an exponent comes as an input without dimensions. List a new one at the end.
namespace infini_train::kernels {

// A function of one variable, from expressions in x for its value and its slope.
// NOLINTBEGIN(bugprone-macro-parentheses): Name is a name.
#define INFINI_UNARY(Name, name, value, slope)               \
  struct Name : Unary {                                      \
    static constexpr std::string_view kName = name;          \
    template <typename T>                                    \
    INFINI_HOST_DEVICE T operator()(T x) const {             \
      return value;                                          \
    }                                                        \
    template <typename T>                                    \
    INFINI_HOST_DEVICE T Slope([[maybe_unused]] T x) const { \
      return slope;                                          \
    }                                                        \
  }

// A function of a and b that has no slope, and takes integers too.
#define INFINI_TEST(Name, name, value)                \
  struct Name : Binary, OnIntegers {                  \
    static constexpr std::string_view kName = name;   \
    template <typename T>                             \
    INFINI_HOST_DEVICE T operator()(T a, T b) const { \
      return (value) ? 1 : 0;                         \
    }                                                 \
  }
// NOLINTEND(bugprone-macro-parentheses)

struct OnIntegers {
  static constexpr bool kOnIntegers = true;
};

// Functions of two variables give their Slopes: along both, or along the first if the second is a setting.
struct Binary {
  static constexpr int kInputs = 2;
};

struct Ternary {
  static constexpr int kInputs = 3;
};

INFINI_UNARY(Floor, "floor", std::floor(x), 0);
INFINI_UNARY(Ceil, "ceil", std::ceil(x), 0);
INFINI_UNARY(Round, "round", std::nearbyint(x), 0);
INFINI_UNARY(Trunc, "trunc", std::trunc(x), 0);
INFINI_UNARY(Reciprocal, "reciprocal", 1 / x, -1 / (x * x));
INFINI_UNARY(Rsqrt, "rsqrt", 1 / std::sqrt(x), -1 / (2 * x * std::sqrt(x)));
INFINI_UNARY(Log2, "log2", std::log2(x), static_cast<T>(1.4426950408889634) / x);
INFINI_UNARY(Log10, "log10", std::log10(x), static_cast<T>(0.4342944819032518) / x);
INFINI_UNARY(Log1p, "log1p", std::log1p(x), 1 / (1 + x));
INFINI_UNARY(Expm1, "expm1", std::expm1(x), math::Exp(x));
INFINI_UNARY(Tan, "tan", std::tan(x), 1 + std::tan(x) * std::tan(x));
INFINI_UNARY(Asin, "asin", std::asin(x), 1 / std::sqrt(1 - x * x));
INFINI_UNARY(Acos, "acos", std::acos(x), -1 / std::sqrt(1 - x * x));
INFINI_UNARY(Atan, "atan", std::atan(x), 1 / (1 + x * x));
INFINI_UNARY(Sinh, "sinh", std::sinh(x), std::cosh(x));
INFINI_UNARY(Cosh, "cosh", std::cosh(x), std::sinh(x));
INFINI_UNARY(Erf, "erf", std::erf(x), static_cast<T>(1.1283791670955126) * math::Exp(-x * x));
INFINI_UNARY(Sigmoid, "sigmoid", math::Sigmoid(x), math::Sigmoid(x) * math::Sigmoid(-x));
INFINI_UNARY(Softplus, "softplus", Relu()(x) + std::log1p(math::Exp(-std::fabs(x))), math::Sigmoid(x));
INFINI_UNARY(LogSigmoid, "log_sigmoid", -Softplus()(-x), math::Sigmoid(-x));
INFINI_UNARY(Mish, "mish", std::tanh(Softplus()(x)) * x,
             std::tanh(Softplus()(x)) + x * math::Sigmoid(x) * Tanh().Slope(Softplus()(x)));
INFINI_UNARY(Hardswish, "hardswish",
             (x <= -3  ? 0
              : x >= 3 ? 1
                       : (x + 3) / 6) *
                 x,
             x <= -3  ? 0
             : x >= 3 ? 1
                      : (2 * x + 3) / 6);

struct Sign : Unary, OnIntegers {
  static constexpr std::string_view kName = "sign";
  template <typename T>
  INFINI_HOST_DEVICE T operator()(T x) const {
    return x > 0 ? 1 : x < 0 ? -1 : 0;
  }
  INFINI_HOST_DEVICE int Slope(auto /*x*/) const { return 0; }
};

struct Abs : Unary, OnIntegers {
  static constexpr std::string_view kName = "abs";
  INFINI_HOST_DEVICE auto operator()(auto x) const { return std::abs(x); }
  INFINI_HOST_DEVICE auto Slope(auto x) const { return Sign()(x); }
};

INFINI_TEST(Less, "less", a < b);
INFINI_TEST(LessOrEqual, "less_or_equal", a <= b);
INFINI_TEST(Equal, "equal", a == b);
INFINI_TEST(NotEqual, "not_equal", a != b);
INFINI_TEST(And, "logical_and", a != 0 && b != 0);
INFINI_TEST(Or, "logical_or", a != 0 || b != 0);
INFINI_TEST(Xor, "logical_xor", (a != 0) != (b != 0));

#undef INFINI_UNARY
#undef INFINI_TEST

// These two give NaN if either input is, and share the gradient between equal inputs.
struct Maximum : Binary, OnIntegers {
  static constexpr std::string_view kName = "maximum";
  INFINI_HOST_DEVICE auto operator()(auto a, auto b) const { return a > b || math::IsNan(a) ? a : b; }
  template <typename T>
  INFINI_HOST_DEVICE std::array<T, 2> Slopes(T a, T b) const {
    const T share = a == b ? 0.5 : 1;
    return {a < b ? 0 : share, a > b ? 0 : share};
  }
};

struct Minimum : Binary, OnIntegers {
  static constexpr std::string_view kName = "minimum";
  INFINI_HOST_DEVICE auto operator()(auto a, auto b) const { return a < b || math::IsNan(a) ? a : b; }
  INFINI_HOST_DEVICE auto Slopes(auto a, auto b) const { return Maximum().Slopes(-a, -b); }
};

// a - b * trunc(a / b). Integers would trap on the two divisors that are set apart.
INFINI_HOST_DEVICE int64_t TruncatedRemainder(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }
INFINI_HOST_DEVICE auto TruncatedRemainder(std::floating_point auto a, std::floating_point auto b) {
  return std::fmod(a, b);
}

// Python's // and %.
struct FloorDivide : Binary, OnIntegers {
  static constexpr std::string_view kName = "floor_divide";
  template <typename T>
  INFINI_HOST_DEVICE T operator()(T a, T b) const {
    const T rest = TruncatedRemainder(a, b);
    const T borrow = rest != 0 && (rest < 0) != (b < 0) ? 1 : 0;
    if constexpr (std::is_integral_v<T>) {
      return b == 0 || b == -1 ? a * b : a / b - borrow;
    } else {
      return b == 0 ? a / b : std::nearbyint((a - rest) / b) - borrow;
    }
  }
  template <typename T>
  INFINI_HOST_DEVICE std::array<T, 2> Slopes(T /*a*/, T /*b*/) const {
    return {0, 0};
  }
};

struct Remainder : Binary, OnIntegers {
  static constexpr std::string_view kName = "remainder";
  INFINI_HOST_DEVICE auto operator()(auto a, auto b) const {
    const auto rest = TruncatedRemainder(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  }
  template <typename T>
  INFINI_HOST_DEVICE std::array<T, 2> Slopes(T a, T b) const {
    return {1, -FloorDivide()(a, b)};
  }
};

struct Pow : Binary, OnIntegers {
  static constexpr std::string_view kName = "pow";
  template <typename T>
  INFINI_HOST_DEVICE T operator()(T base, T exponent) const {
    if constexpr (std::is_integral_v<T>) {
      if (exponent < 0 && std::abs(base) != 1) return 0;
      uint64_t power = 1;
      uint64_t square = base;
      for (; exponent != 0; exponent /= 2, square *= square) power *= exponent % 2 != 0 ? square : 1;
      return power;
    } else {
      return std::pow(base, exponent);
    }
  }
  template <typename T>
  INFINI_HOST_DEVICE std::array<T, 2> Slopes(T base, T exponent) const {
    // As selects between values, not between calls, these vectorise.
    const T along_base = exponent * std::pow(base, exponent == 0 ? 0 : exponent - 1);
    return {along_base, std::pow(base, exponent) * std::log(base == 0 && exponent >= 0 ? 1 : base)};
  }
};

struct Atan2 : Binary {
  static constexpr std::string_view kName = "atan2";
  INFINI_HOST_DEVICE auto operator()(auto y, auto x) const { return std::atan2(y, x); }
  INFINI_HOST_DEVICE auto Slopes(auto y, auto x) const {
    const auto square = x * x + y * y;
    return std::array{square == 0 ? 0 : x / square, square == 0 ? 0 : -y / square};
  }
};

struct LeakyRelu : Binary {
  static constexpr std::string_view kName = "leaky_relu";
  INFINI_HOST_DEVICE auto operator()(auto x, auto slope) const { return x > 0 ? x : x * slope; }
  INFINI_HOST_DEVICE auto Slopes(auto x, auto slope) const { return std::array{x > 0 ? 1 : slope}; }
};

struct Elu : Binary {
  static constexpr std::string_view kName = "elu";
  INFINI_HOST_DEVICE auto operator()(auto x, auto alpha) const {
    return Relu()(x) + alpha * std::expm1(x > 0 ? 0 : x);
  }
  INFINI_HOST_DEVICE auto Slopes(auto x, auto alpha) const {
    return std::array{x > 0 ? 1 : alpha * math::Exp(x)};
  }
};

struct Huber : Binary {
  static constexpr std::string_view kName = "huber_loss";
  INFINI_HOST_DEVICE auto operator()(auto error, auto delta) const {
    return std::fabs(error) < delta ? error * error / 2 : delta * (std::fabs(error) - delta / 2);
  }
  INFINI_HOST_DEVICE auto Slopes(auto error, auto delta) const {
    return std::array{error < -delta ? -delta : error > delta ? delta : error};
  }
};

// With PyTorch's limits, which keep a probability of 0 or 1 finite.
struct BinaryCrossEntropy : Binary {
  static constexpr std::string_view kName = "binary_cross_entropy";
  template <typename T>
  INFINI_HOST_DEVICE T operator()(T p, T target) const {
    return (target - 1) * Maximum()(std::log1p(-p), T{-100}) - target * Maximum()(std::log(p), T{-100});
  }
  template <typename T>
  INFINI_HOST_DEVICE std::array<T, 2> Slopes(T p, T target) const {
    return {(p - target) / Maximum()(p * (1 - p), static_cast<T>(1e-12F)), std::log1p(-p) - std::log(p)};
  }
};

struct BinaryCrossEntropyWithLogits : Binary {
  static constexpr std::string_view kName = "binary_cross_entropy_with_logits";
  INFINI_HOST_DEVICE auto operator()(auto x, auto target) const { return (1 - target) * x + Softplus()(-x); }
  INFINI_HOST_DEVICE auto Slopes(auto x, auto target) const {
    return std::array{math::Sigmoid(x) - target, -x};
  }
};

template <typename F>
inline constexpr int kSlopes = std::tuple_size_v<decltype(F().Slopes(0.0F, 0.0F))>;

// The gradient of one of F's two inputs from that of its output.
template <typename F, int kInput>
struct Partial : Ternary {
  static constexpr std::string_view kName = "binary_backward";
  INFINI_HOST_DEVICE auto operator()(auto grad, auto a, auto b) const {
    return grad * F().Slopes(a, b)[kInput];
  }
};

struct Where : Ternary, OnIntegers {
  static constexpr std::string_view kName = "where";
  INFINI_HOST_DEVICE auto operator()(auto condition, auto a, auto b) const { return condition != 0 ? a : b; }
};

struct Clamp : Ternary, OnIntegers {
  static constexpr std::string_view kName = "clamp";
  INFINI_HOST_DEVICE auto operator()(auto x, auto low, auto high) const {
    return Minimum()(Maximum()(x, low), high);
  }
};

struct IsWithin : Ternary {
  static constexpr std::string_view kName = "clamp_backward";
  template <typename T>
  INFINI_HOST_DEVICE T operator()(T x, T low, T high) const {
    return x >= low && x <= high ? 1 : 0;
  }
};

using UnaryFunctions =
    TypeList<Abs, Sign, Floor, Ceil, Round, Trunc, Reciprocal, Rsqrt, Log2, Log10, Log1p, Expm1, Tan, Asin,
             Acos, Atan, Sinh, Cosh, Erf, Sigmoid, Softplus, LogSigmoid, Mish, Hardswish>;
using BinaryFunctions = TypeList<Maximum, Minimum, FloorDivide, Remainder, Pow, Atan2, LeakyRelu, Elu, Huber,
                                 BinaryCrossEntropy, BinaryCrossEntropyWithLogits>;

// All that a back end must register, in lists by their number of inputs. A function that has one slope lists
// it twice.
template <typename... One, typename... Two>
auto FunctionsByInputs(TypeList<One...> /*unary*/, TypeList<Two...> /*binary*/)
    -> TypeList<TypeList<One...>,
                TypeList<Less, LessOrEqual, Equal, NotEqual, And, Or, Xor, Two..., Chain<One>...>,
                TypeList<Where, Clamp, IsWithin, Partial<Two, 0>..., Partial<Two, kSlopes<Two> - 1>...>>;
using FunctionLists = decltype(FunctionsByInputs(UnaryFunctions(), BinaryFunctions()));

}  // namespace infini_train::kernels
