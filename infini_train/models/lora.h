#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "infini_train/models/source.h"
#include "infini_train/models/transformer.h"
#include "infini_train/nn/lora.h"

// LoRA on a Transformer by Hugging Face's layer names, and PEFT's adapter folders. To merge and unmerge,
// see nn/lora.h.
namespace infini_train::models {

// Freezes the model and adds adapters, as shapes only: Module::Initialize gives them their values.
// A target is the end of a layer's name, such as "q_proj" or "lm_head"; or "all-linear", the default, for
// all but the head. In every family, c_attn, c_proj, c_fc and c_fc2 name the layers that they do in llm.c.
void ApplyLora(Transformer& model, const nn::LoraOptions& options,
               const std::vector<std::string>& targets = {});

// Freezes a model that has its weights, and adds the adapters of a PEFT folder. Returns their options.
nn::LoraOptions LoadLora(Transformer& model, const std::filesystem::path& folder);

// Writes a PEFT folder, under the rules of models/export.h.
void SaveLora(const Transformer& model, const ModelSource& source, const std::filesystem::path& folder);
void CheckLoraSave(const std::filesystem::path& folder);

}  // namespace infini_train::models
