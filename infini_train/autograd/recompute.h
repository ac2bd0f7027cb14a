#pragma once

#include <functional>
#include <vector>

#include "infini_train/core/tensor.h"

namespace infini_train {

using TensorFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

// `function(inputs)`, keeping only the inputs for backward, which runs the function again. `parameters` are
// the leaves that it uses besides; it may use nothing else that requires a gradient. Inputs may be undefined.
std::vector<Tensor> Recompute(TensorFunction function, const std::vector<Tensor>& inputs,
                              const std::vector<Tensor>& parameters);

}  // namespace infini_train
