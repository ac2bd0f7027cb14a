#pragma once

#include "infini_train/core/tensor.h"

// Norms over the last dimension. Statistics are taken in float32 or wider. Under Autocast the result has
// its dtype, ready for the product that usually follows.
namespace infini_train {

enum class NormKind { kLayer, kRms };

struct NormOptions {
  NormKind kind = NormKind::kLayer;
  double epsilon = 1e-5;
};

struct Normed {
  Tensor sum;  // x + branch, in the dtype of x; with float8 products, in that of the branch
  Tensor out;  // The norm of that sum
};

// The step between two blocks of a residual network, in one pass. `branch` and `bias` may be undefined.
Normed AddNorm(const Tensor& x, const Tensor& branch, const Tensor& weight, const Tensor& bias,
               NormOptions options);

inline Tensor LayerNorm(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        double epsilon = 1e-5) {
  return AddNorm(x, {}, weight, bias, {NormKind::kLayer, epsilon}).out;
}

inline Tensor RmsNorm(const Tensor& x, const Tensor& weight, double epsilon = 1e-5) {
  return AddNorm(x, {}, weight, {}, {NormKind::kRms, epsilon}).out;
}

}  // namespace infini_train
