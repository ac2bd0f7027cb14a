#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "infini_train/models/config.h"
#include "infini_train/models/dropout.h"

// Hugging Face's config.json, both ways.
namespace infini_train::models {

// What Transformers takes for a config.json that names no rates.
inline DropoutRates UsualDropout(const TransformerConfig& config) {
  return config.family == "gpt2" ? DropoutRates{0.1, 0.1, 0.1} : DropoutRates();
}

// All that is kept of a config.json.
struct ModelSettings {
  TransformerConfig config;
  std::optional<int64_t> bos_id;
  std::optional<int64_t> pad_id;
  std::vector<int64_t> eos_ids;
  DropoutRates dropout = UsualDropout(config);
};

// Refuses settings that change the arithmetic in a way that Transformer does not. Errors name `origin`.
ModelSettings SettingsFromJson(std::string_view text, const std::filesystem::path& origin);
// Also takes the end tokens of a generation_config.json beside the file.
ModelSettings ReadSettings(const std::filesystem::path& path);
// Fails if the configuration's family cannot express it.
std::string SettingsToJson(const ModelSettings& settings);

// For a model that names no special tokens: those of GPT-2 or LLaMA 3, if it has their vocabulary.
ModelSettings WithUsualTokens(const TransformerConfig& config);

}  // namespace infini_train::models
