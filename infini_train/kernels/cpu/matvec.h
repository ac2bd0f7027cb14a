#pragma once

#include "infini_train/kernels/kernels.h"

namespace infini_train::kernels::cpu {

// Runs the whole matmul kernel if it takes a few rows through a large weight, which a library would first
// repack.
bool TryAsMatvec(const MatmulArgs& args);

}  // namespace infini_train::kernels::cpu
