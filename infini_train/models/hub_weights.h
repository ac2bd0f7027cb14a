#pragma once

#include <filesystem>
#include <string_view>

#include "infini_train/models/source.h"

namespace infini_train::models {

inline constexpr std::string_view kWeightsFile = "model.safetensors";
inline constexpr std::string_view kShardIndexFile = "model.safetensors.index.json";

// Checks that the safetensors files of a Hugging Face folder hold exactly this model's tensors.
ModelSource::Loader OpenHubWeights(const std::filesystem::path& folder, const TransformerConfig& config);

}  // namespace infini_train::models
