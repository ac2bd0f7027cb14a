#pragma once

#include "infini_train/autograd/graph.h"
#include "infini_train/core/tensor.h"

// Matrix products. Under Autocast they run in its dtype; otherwise the operands' dtypes must match.
namespace infini_train {

// (..., m, k) by (..., k, n), where the leading dimensions broadcast.
Tensor Matmul(const Tensor& a, const Tensor& b);

// x weightᵀ + bias, for x (..., in), weight (out, in) and an optional bias (out).
Tensor Linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

// The dtype in which `op` multiplies x (..., in) by a weight (out, in). Fails if they do not go together.
DType CheckLinear(std::string_view op, const Tensor& x, const Tensor& weight, const Tensor& bias = {});

// For a closure whose inputs 0 and 1 are the x and weight of a linear layer, all as matrices.
void LinearBackward(autograd::Gradients& grads, const Tensor& out_grad, const Tensor& x,
                    const Tensor& weight);

}  // namespace infini_train
