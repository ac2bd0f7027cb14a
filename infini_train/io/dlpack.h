#pragma once

#include "infini_train/core/tensor.h"

struct DLManagedTensor;  // From <dlpack/dlpack.h>

// Tensors that share memory with PyTorch, NumPy, CuPy and others, without a copy. Autograd does not cross
// over, and does not notice what the other library writes.
namespace infini_train::io {

// It waits for the device, so the values are ready on any stream. The receiver calls the deleter.
DLManagedTensor* ToDlpack(const Tensor& x);

// The producer's writes must be complete, or ordered before Stream::Current. The deleter is called once no
// tensor uses the memory and the device has finished with it. If this throws, `managed` stays the caller's.
Tensor FromDlpack(DLManagedTensor* managed);

}  // namespace infini_train::io
