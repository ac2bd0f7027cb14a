#pragma once

#include <cmath>
#include <cstdint>

#include "infini_train/kernels/cpu/span.h"
#include "infini_train/kernels/cpu/wide.h"
#include "infini_train/kernels/math.h"

namespace infini_train::kernels::cpu {

// Replaces x with `weight * softmax(scale * x)`, and returns the logarithm of the softmax's denominator.
template <typename T>
T SoftmaxInPlace(T* x, int64_t count, T scale, T weight) {
  T max = x[0], sum = 0;
  Widely([=, &max, &sum] {
    T top = x[0];
#pragma omp simd reduction(max : top)
    for (int64_t i = 0; i < count; ++i) top = x[i] > top ? x[i] : top;
    sum = SumOf<T>(count, [=](int64_t i) { return x[i] = math::Exp((x[i] - top) * scale); });
    const T factor = weight / sum;
    for (int64_t i = 0; i < count; ++i) x[i] *= factor;
    max = top;
  });
  return max * scale + std::log(sum);
}

}  // namespace infini_train::kernels::cpu
