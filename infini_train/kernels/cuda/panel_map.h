#pragma once

#include <cuda.h>

#include "infini_train/core/tensor.h"

// Tells Hopper's copy engine how to move a tensor of 16-bit or float8 values in pieces.
namespace infini_train::kernels::cuda {

// Whether a matrix or vector has this dtype, and rows that start on 16 bytes, as the engine needs. An
// undefined one does.
bool HasAlignedRows(const Tensor& x, DType dtype);

// The pieces are Panels: 128 bytes of the last dimension, by 64 entries of dimension `rows`.
CUtensorMap InputPanels(const Tensor& x, int rows = 0);

}  // namespace infini_train::kernels::cuda
