#pragma once

#include <vector>

#include "infini_train/models/transformer.h"

namespace infini_train::example {

// The model's parameters, with packed weights and stacked LoRA factors marked as the separate matrices that
// Transformers and PEFT have, so that Muon treats them as it would there.
std::vector<nn::Parameter> ParametersByHubLayer(const models::Transformer& model);

}  // namespace infini_train::example
