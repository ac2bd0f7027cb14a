#pragma once

#include "infini_train/kernels/kernels.h"

namespace infini_train::kernels::cpu {

inline constexpr int kMostMatmulRowsAsMatvec = 8;

// Runs the whole matmul kernel if it takes a few rows through a large weight, which Gemm would first copy.
bool TryAsMatvec(const MatmulArgs& args);

}  // namespace infini_train::kernels::cpu
