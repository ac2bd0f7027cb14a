#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "infini_train/core/error.h"
#include "infini_train/core/half.h"
#include "infini_train/core/printable.h"

namespace infini_train {

// In order of promotion. The float8 types are codes that only products read: see kernels/float8.h.
enum class DType : uint8_t {
  kBool,
  kUInt8,
  kInt8,
  kFloat8E4M3,
  kFloat8E5M2,
  kInt32,
  kInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64
};

std::string_view ToString(DType dtype);
DType ParseDType(std::string_view name);

constexpr bool IsFloating(DType dtype) { return dtype >= DType::kFloat16; }
constexpr bool IsHalf(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBFloat16; }
constexpr bool IsFloat8(DType dtype) { return dtype == DType::kFloat8E4M3 || dtype == DType::kFloat8E5M2; }

constexpr int64_t SizeOf(DType dtype) {
  if (dtype < DType::kInt32) return 1;
  if (IsHalf(dtype)) return 2;
  return dtype == DType::kInt32 || dtype == DType::kFloat32 ? 4 : 8;
}

// The dtype of a result computed from the two.
constexpr DType Promote(DType a, DType b) {
  if (a != b && IsHalf(a) && IsHalf(b)) return DType::kFloat32;
  if (a != b && a != DType::kBool && b != DType::kBool && SizeOf(a) + SizeOf(b) == 2) return DType::kInt32;
  return a > b ? a : b;
}

// The dtype in which kernels compute on values of `dtype`.
constexpr DType Widen(DType dtype) { return IsHalf(dtype) ? DType::kFloat32 : dtype; }

// The dtype that stores T. It is deleted for any other T, so using such a type does not compile.
template <typename T>
constexpr DType DTypeOf() = delete;
// clang-format off
template <> constexpr DType DTypeOf<bool>() { return DType::kBool; }
template <> constexpr DType DTypeOf<uint8_t>() { return DType::kUInt8; }
template <> constexpr DType DTypeOf<int8_t>() { return DType::kInt8; }
template <> constexpr DType DTypeOf<int32_t>() { return DType::kInt32; }
template <> constexpr DType DTypeOf<int64_t>() { return DType::kInt64; }
template <> constexpr DType DTypeOf<Float16>() { return DType::kFloat16; }
template <> constexpr DType DTypeOf<BFloat16>() { return DType::kBFloat16; }
template <> constexpr DType DTypeOf<float>() { return DType::kFloat32; }
template <> constexpr DType DTypeOf<double>() { return DType::kFloat64; }
// clang-format on

// static_cast between any two element types.
template <typename To, typename From>
INFINI_HOST_DEVICE To Convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (IsHalf(DTypeOf<To>()) || IsHalf(DTypeOf<From>())) {
    return static_cast<To>(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <typename... Types>
struct TypeList {};

using AllTypes = TypeList<bool, uint8_t, int8_t, int32_t, int64_t, Float16, BFloat16, float, double>;

// Calls `body.operator()<T>()` for each T of a list.
template <typename... Types, typename Body>
void ForEachType(TypeList<Types...> /*list*/, const Body& body) {
  (body.template operator()<Types>(), ...);
}

// Calls `body.operator()<T>()` for the T of the list that `dtype` stores; fails if there is none.
template <typename... Types, typename Body>
void DispatchDType(TypeList<Types...> /*list*/, DType dtype, std::string_view op, const Body& body) {
  const bool found = ((dtype == DTypeOf<Types>() && (body.template operator()<Types>(), true)) || ...);
  INFINI_CHECK(found, "[{}] does not support {} on this device", op, ToString(dtype));
}

}  // namespace infini_train

template <>
struct fmt::formatter<infini_train::DType> : infini_train::ToStringFormatter {};
