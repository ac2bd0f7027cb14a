#pragma once

#include <cuda.h>

#include "infini_train/core/tensor.h"

// Tells Hopper's copy engine how to move a matrix, bfloat16 or float8, in pieces.
namespace infini_train::kernels::cuda {

// Whether a matrix or vector has this dtype, and rows that start on 16 bytes, as the engine needs. An
// undefined one does.
bool HasAlignedRows(const Tensor& x, DType dtype);

// The pieces are Panels: 64 rows of 128 bytes.
CUtensorMap InputPanels(const Tensor& matrix);

}  // namespace infini_train::kernels::cuda
