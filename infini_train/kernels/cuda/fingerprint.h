#pragma once

#include <cstdint>

#include "infini_train/core/tensor.h"

namespace infini_train::kernels::cuda {

// A hash of a contiguous tensor's bits, which is 0 if they all are. Waits for the device.
uint64_t Fingerprint(const Tensor& x);

}  // namespace infini_train::kernels::cuda
