#include "infini_train/models/config.h"

#include <cmath>

namespace infini_train::models {
namespace {

TransformerConfig Gpt2Sizes(int64_t layers, int64_t width) {
  return {.vocab_size = 50257, .max_length = 1024, .layers = layers, .width = width, .heads = width / 64};
}

TransformerConfig Llama3Sizes(int64_t layers, int64_t width, int64_t heads, int64_t mlp_width,
                              double rope_factor, bool tied) {
  return WithLlamaLayers({.vocab_size = 128256,
                          .max_length = 131072,
                          .layers = layers,
                          .width = width,
                          .heads = heads,
                          .kv_heads = 8,
                          .mlp_width = mlp_width,
                          .tied_head = tied},
                         {.theta = 500000, .factor = rope_factor});
}

std::vector<std::pair<std::string_view, TransformerConfig>> Presets(std::string_view tiny_family) {
  TransformerConfig tiny = {.vocab_size = 257, .max_length = 1024, .layers = 2, .width = 128, .heads = 4};
  if (tiny_family == "llama") {
    tiny = WithLlamaLayers(tiny, {});
    tiny.kv_heads = 2;
    tiny.mlp_width = 384;
  }
  const TransformerConfig llama_1b = Llama3Sizes(16, 2048, 32, 8192, 32, true);
  return {{"tiny", tiny},
          {"d12", Gpt2Sizes(12, 768)},
          {"gpt2", Gpt2Sizes(12, 768)},
          {"d24", Gpt2Sizes(24, 1024)},
          {"gpt2-medium", Gpt2Sizes(24, 1024)},
          {"d36", Gpt2Sizes(36, 1280)},
          {"gpt2-large", Gpt2Sizes(36, 1280)},
          {"d48", Gpt2Sizes(48, 1600)},
          {"gpt2-xl", Gpt2Sizes(48, 1600)},
          {"llama3", llama_1b},
          {"llama3.2-1b", llama_1b},
          {"llama3.2-3b", Llama3Sizes(28, 3072, 24, 8192, 32, true)},
          {"llama3.1-8b", Llama3Sizes(32, 4096, 32, 14336, 8, false)}};
}

}  // namespace

void TransformerConfig::Check() const {
  const auto check = [](std::string_view name, int64_t value, int64_t limit) {
    INFINI_CHECK(value >= 1 && value <= limit, "the model's {} must be from 1 to {}, not {}", name, limit,
                 value);
  };
  check("vocabulary", vocab_size, 1 << 24);
  check("context length", max_length, 1 << 24);
  check("number of layers", layers, 1 << 10);
  check("width", width, 1 << 15);
  check("number of heads", heads, 1 << 12);
  check("number of key and value heads", kv_heads, heads);
  check("head size", head_size, 1 << 12);
  check("MLP width", mlp_width, 1 << 20);
  INFINI_CHECK(heads % kv_heads == 0, "the model's {} heads do not form groups over {} key and value heads",
               heads, kv_heads);
  INFINI_CHECK(norm_epsilon > 0 && std::isfinite(norm_epsilon),
               "the model's norm epsilon must be positive, not {}", norm_epsilon);
  INFINI_CHECK(!rope || head_size % 2 == 0, "rotary positions need an even head size, not {}", head_size);
  INFINI_CHECK(!rope || (rope->theta > 0 && rope->factor > 0 &&
                         rope->high_frequency_factor > rope->low_frequency_factor),
               "the model's RoPE needs a positive theta and factor, and its frequency factors in order");
}

TransformerConfig WithLlamaLayers(TransformerConfig sizes, const RopeConfig& rope) {
  sizes.family = "llama";
  sizes.norm = NormKind::kRms;
  sizes.activation = Activation::kSwiGlu;
  sizes.rope = rope;
  sizes.qkv_bias = sizes.attention_out_bias = sizes.mlp_bias = false;
  return sizes;
}

std::optional<TransformerConfig> FindPreset(std::string_view name, std::string_view tiny_family) {
  for (const auto& [preset, config] : Presets(tiny_family)) {
    if (preset == name) return config;
  }
  return std::nullopt;
}

std::vector<std::string_view> PresetNames() {
  std::vector<std::string_view> names;
  for (const auto& [preset, config] : Presets("")) names.push_back(preset);
  return names;
}

}  // namespace infini_train::models
