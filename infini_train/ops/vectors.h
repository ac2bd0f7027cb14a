#pragma once

#include "infini_train/core/tensor.h"

namespace infini_train {

// The inner and outer products of two vectors.
Tensor Dot(const Tensor& a, const Tensor& b);
Tensor Outer(const Tensor& a, const Tensor& b);

// `x` over its Euclidean norm along `dim`, or over `epsilon` where that is larger.
Tensor Normalize(const Tensor& x, int dim = -1, double epsilon = 1e-12);
Tensor CosineSimilarity(const Tensor& a, const Tensor& b, int dim = -1, double epsilon = 1e-8);

}  // namespace infini_train
