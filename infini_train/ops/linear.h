#pragma once

#include "infini_train/autograd/graph.h"
#include "infini_train/ops/linear_weights.h"

// Matrix products. Under Autocast they run in its dtype; otherwise the operands' dtypes must match.
namespace infini_train {

// (..., m, k) by (..., k, n), where the leading dimensions broadcast.
Tensor Matmul(const Tensor& a, const Tensor& b);

// x weightᵀ + bias, for x (..., in), weight (out, in) and an optional bias (out).
Tensor Linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});
// Likewise, with any low-rank update added to the weight, though that sum is never formed.
Tensor Linear(const Tensor& x, const LinearWeights& weights);

// The dtype in which `op` multiplies x (..., in) by a weight (out, in). Fails if they do not go together.
DType CheckLinear(std::string_view op, const Tensor& x, const Tensor& weight, const Tensor& bias = {});

}  // namespace infini_train
