#pragma once

#include <cstdint>
#include <string_view>

#include "infini_train/kernels/operand.h"

// CPU kernels compute on short runs of float or double that stay in cache. These move runs between those
// and an operand of any dtype, and copy nothing where the operand already is a plain run of T.
namespace infini_train::kernels::cpu {

// `count` values as T: in place if possible, else converted into `buffer`. A null operand reads as zeros.
template <typename T>
const T* Load(Operand from, int64_t count, T* buffer, int64_t stride = 1);

// Where to compute values that Store will be given.
template <typename T>
T* StoreTarget(Operand to, T* buffer, int64_t stride = 1) {
  return to && to.dtype == DTypeOf<T>() && stride == 1 ? static_cast<T*>(to.data) : buffer;
}

// Does nothing for a null operand, or if the values are already in place.
template <typename T>
void Store(Operand to, int64_t count, const T* values, int64_t stride = 1);

// Calls `body.operator()<T>()` with the type in which to compute on `dtype`.
template <typename Body>
void DispatchWide(DType dtype, std::string_view op, const Body& body) {
  DispatchDType(TypeList<float, double>{}, Widen(dtype), op, body);
}

// The sum of `term(i)` over [0, count), in independent lanes, which is both faster and more exact.
template <typename T, typename Term>
T SumOf(int64_t count, const Term& term) {
  constexpr int kLanes = 32;
  T lanes[kLanes] = {};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += term(i + lane);
  }
  T sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t rest = i; rest < count; ++rest) sum += term(rest);
#pragma omp simd reduction(+ : sum)
  for (int lane = 0; lane < kLanes; ++lane) sum += lanes[lane];  // NOLINT(modernize-loop-convert)
  return sum;
}

}  // namespace infini_train::kernels::cpu
