#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "infini_train/models/names.h"
#include "infini_train/nn/lora.h"

// Which of a Transformer's layers get adapters.
namespace infini_train::models {

// PEFT's rule: a target is a layer's name, or its last dotted parts.
bool NameEndsIn(std::string_view name, std::string_view target);

// The linear layers and the head.
std::vector<HubLayer> AdaptableLayers(const TransformerConfig& config);

// Freezes the whole model, and gives each of `layers` an adapter.
void AdaptLayers(nn::Module& model, const std::vector<HubLayer>& layers, const nn::LoraOptions& options);

}  // namespace infini_train::models
