#pragma once

#include <string>
#include <vector>

#include "infini_train/models/names.h"
#include "infini_train/models/transformer.h"
#include "infini_train/nn/lora.h"

// LoRA on a Transformer, by Hugging Face's layer names. For files see peft.h, and to merge, nn/lora.h.
namespace infini_train::models {

// The linear layers and the head.
std::vector<HubLayer> AdaptableLayers(const TransformerConfig& config);

// A target is the end of a layer's name, such as "q_proj" or "lm_head"; or "all-linear", the default, for
// all but the head. In every family, c_attn, c_proj, c_fc and c_fc2 name the layers that they do in llm.c.
std::vector<HubLayer> SelectLayers(const TransformerConfig& config,
                                   const std::vector<std::string>& targets = {});

// Freezes the whole model and gives each of `layers` an adapter, which has only a shape until Initialize.
void AdaptLayers(nn::Module& model, const std::vector<HubLayer>& layers, const nn::LoraOptions& options);

inline void ApplyLora(Transformer& model, const nn::LoraOptions& options,
                      const std::vector<std::string>& targets = {}) {
  AdaptLayers(model, SelectLayers(model.config(), targets), options);
}

}  // namespace infini_train::models
