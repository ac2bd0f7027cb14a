#pragma once

#include "infini_train/ops/elementwise.h"

// Activations besides those of elementwise.h.
namespace infini_train {

Tensor Sigmoid(const Tensor& x);
Tensor LogSigmoid(const Tensor& x);
Tensor Softplus(const Tensor& x);
Tensor Mish(const Tensor& x);
Tensor Hardswish(const Tensor& x);
Tensor LeakyRelu(const Tensor& x, double negative_slope = 0.01);
Tensor Elu(const Tensor& x, double alpha = 1);

Tensor Softmax(const Tensor& x, int dim = -1);
Tensor LogSoftmax(const Tensor& x, int dim = -1);

}  // namespace infini_train
