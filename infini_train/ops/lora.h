#pragma once

#include "infini_train/ops/linear.h"

namespace infini_train {

inline Tensor LoraLinear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                         const LowRankUpdate& update) {
  return Linear(x, LinearWeights{weight, bias, update});
}

}  // namespace infini_train
