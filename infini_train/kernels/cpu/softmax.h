#pragma once

#include <cmath>
#include <cstdint>

#include "infini_train/kernels/cpu/span.h"
#include "infini_train/kernels/math.h"

namespace infini_train::kernels::cpu {

// Replaces x with `weight * softmax(scale * x)`, and returns the logarithm of the softmax's denominator.
template <typename T>
T SoftmaxInPlace(T* x, int64_t count, T scale, T weight) {
  T max = x[0];
#pragma omp simd reduction(max : max)
  for (int64_t i = 0; i < count; ++i) max = x[i] > max ? x[i] : max;
  const T sum = SumOf<T>(count, [=](int64_t i) { return x[i] = math::Exp((x[i] - max) * scale); });
  const T factor = weight / sum;
  for (int64_t i = 0; i < count; ++i) x[i] *= factor;
  return max * scale + std::log(sum);
}

}  // namespace infini_train::kernels::cpu
