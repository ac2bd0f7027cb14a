#pragma once

#include <numbers>

#include "infini_train/core/random.h"
#include "infini_train/core/tensor.h"

// Other starting values for a module that Initialize has run on. Each overwrites a floating tensor,
// unrecorded. A weight is (outputs, inputs, window...), and the defaults are PyTorch's.
namespace infini_train::nn::init {

void Constant(const Tensor& x, double value);
void Uniform(const Tensor& x, RandomKey key, double low = 0, double high = 1);
void Normal(const Tensor& x, RandomKey key, double mean = 0, double stddev = 1);

// A variance of gain² / inputs, which suits ReLU.
void KaimingUniform(const Tensor& weight, RandomKey key, double gain = std::numbers::sqrt2);
void KaimingNormal(const Tensor& weight, RandomKey key, double gain = std::numbers::sqrt2);

// A variance of 2 gain² / (inputs + outputs).
void XavierUniform(const Tensor& weight, RandomKey key, double gain = 1);
void XavierNormal(const Tensor& weight, RandomKey key, double gain = 1);

}  // namespace infini_train::nn::init
