#pragma once

#include <utility>

#include "infini_train/core/tensor.h"

namespace infini_train::kernels::cuda {

// Contiguous int64 keys in the order of their lowest `bits`, and the place that each came from. It is stable.
std::pair<Tensor, Tensor> RadixSort(const Tensor& keys, int bits);

}  // namespace infini_train::kernels::cuda
