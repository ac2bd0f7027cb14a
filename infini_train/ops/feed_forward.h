#pragma once

#include "infini_train/ops/linear_weights.h"

namespace infini_train {

// kSwiGlu takes twice as many values as it gives: all the gates, then all that they multiply.
enum class Activation { kGeluTanh, kGelu, kRelu, kSwiGlu };

Tensor Activate(const Tensor& x, Activation activation);

// Linear(Activate(Linear(x, up)), down). The activation and its gradient are worked out as the products
// beside them write their results, which saves their passes over memory.
Tensor FeedForward(const Tensor& x, const LinearWeights& up, Activation activation,
                   const LinearWeights& down);

}  // namespace infini_train
