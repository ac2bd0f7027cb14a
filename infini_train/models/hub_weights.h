#pragma once

#include <filesystem>

#include "infini_train/models/source.h"

namespace infini_train::models {

// Checks that the safetensors files of a Hugging Face folder hold exactly this model's tensors.
ModelSource::Loader OpenHubWeights(const std::filesystem::path& folder, const TransformerConfig& config);

}  // namespace infini_train::models
