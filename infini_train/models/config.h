#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "infini_train/ops/feed_forward.h"
#include "infini_train/ops/norm.h"

namespace infini_train::models {

struct RopeConfig {
  double theta = 10000;
  // LLaMA 3's stretch to long contexts: wavelengths beyond original_length / low_frequency_factor grow by
  // `factor`, those below original_length / high_frequency_factor stay, and those between are blended.
  double factor = 1;
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  int64_t original_length = 8192;

  bool operator==(const RopeConfig&) const = default;
};

// All that decides a Transformer's arithmetic. The defaults are GPT-2's choices.
struct TransformerConfig {
  // Hugging Face's model_type, which decides the names in its files: gpt2, llama, qwen2 or qwen3.
  std::string family = "gpt2";

  int64_t vocab_size = 0;
  int64_t max_length = 0;
  int64_t layers = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t kv_heads = heads;
  int64_t head_size = heads > 0 ? width / heads : 0;
  int64_t mlp_width = 4 * width;

  NormKind norm = NormKind::kLayer;
  double norm_epsilon = 1e-5;
  Activation activation = Activation::kGeluTanh;
  // Without it, positions have a learned embedding.
  std::optional<RopeConfig> rope;
  bool qkv_bias = true;
  bool attention_out_bias = true;
  bool mlp_bias = true;
  bool qk_norm = false;
  bool tied_head = true;
  double init_stddev = 0.02;

  // Fails on sizes that do not go together or are absurd.
  void Check() const;

  bool operator==(const TransformerConfig&) const = default;
};

// LLaMA's choices, with the sizes of `sizes`.
TransformerConfig WithLlamaLayers(TransformerConfig sizes, const RopeConfig& rope);

// d12, gpt2-medium, llama3.2-1b and so on. "tiny" is a small byte-level model in the style of `tiny_family`.
std::optional<TransformerConfig> FindPreset(std::string_view name, std::string_view tiny_family = "gpt2");
std::vector<std::string_view> PresetNames();

}  // namespace infini_train::models
