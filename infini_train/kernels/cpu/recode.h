#pragma once

#include "infini_train/kernels/float8.h"

namespace infini_train::kernels::cpu {

void Recode(const RecodeArgs& args);

}  // namespace infini_train::kernels::cpu
