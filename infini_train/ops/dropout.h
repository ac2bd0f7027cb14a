#pragma once

#include "infini_train/autograd/draws.h"
#include "infini_train/core/tensor.h"

namespace infini_train {

// Zeroes each element with this probability, and scales the others to keep the mean. The mask comes from the
// thread's next seed (see ManualSeed), and is worked out again for backward, so it takes no memory.
Tensor Dropout(const Tensor& x, double probability, bool training = true);

}  // namespace infini_train
