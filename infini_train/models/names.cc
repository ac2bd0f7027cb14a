#include "infini_train/models/names.h"

#include "infini_train/core/view.h"

namespace infini_train::models {
namespace {

using enum LayerKind;

// The layers before the blocks, those of one block, and the norm after the blocks, without prefixes.
struct HubLayout {
  std::vector<HubLayer> embeddings;
  std::string_view blocks;
  std::vector<HubLayer> block;
  HubLayer norm;
};

HubLayout Gpt2Layout(const TransformerConfig& config) {
  const int64_t width = config.width;
  const auto norm = [&](const char* name, const char* module) {
    return HubLayer{name, name, module, kNorm, {width}, true};
  };
  const auto conv1d = [](const char* name, const char* module, const Shape& shape) {
    return HubLayer{name, name, module, kLinear, shape, true, 0, true};
  };
  return {{{"wte", "wte", "tokens", kEmbedding, {config.vocab_size, width}},
           {"wpe", "wpe", "positions", kEmbedding, {config.max_length, width}}},
          "h",
          {norm("ln_1", "attention_norm"), conv1d("attn.c_attn", "attention.qkv", {3 * width, width}),
           conv1d("attn.c_proj", "attention.out", {width, width}), norm("ln_2", "mlp_norm"),
           conv1d("mlp.c_fc", "mlp.up", {config.mlp_width, width}),
           conv1d("mlp.c_proj", "mlp.down", {width, config.mlp_width})},
          norm("ln_f", "norm")};
}

// Qwen's names are the same.
HubLayout LlamaLayout(const TransformerConfig& config) {
  const int64_t width = config.width;
  const int64_t q = config.heads * config.head_size;
  const int64_t kv = config.kv_heads * config.head_size;
  const int64_t mlp = config.mlp_width;
  std::vector<HubLayer> block = {
      {"input_layernorm", "ln_1", "attention_norm", kNorm, {width}},
      {"self_attn.q_proj", "attn.c_attn", "attention.qkv", kLinear, {q, width}, config.qkv_bias},
      {"self_attn.k_proj", "attn.c_attn", "attention.qkv", kLinear, {kv, width}, config.qkv_bias, q},
      {"self_attn.v_proj", "attn.c_attn", "attention.qkv", kLinear, {kv, width}, config.qkv_bias, q + kv},
      {"self_attn.o_proj", "attn.c_proj", "attention.out", kLinear, {width, q}, config.attention_out_bias},
      {"post_attention_layernorm", "ln_2", "mlp_norm", kNorm, {width}},
      {"mlp.up_proj", "mlp.c_fc", "mlp.up", kLinear, {mlp, width}, config.mlp_bias, mlp},
      {"mlp.gate_proj", "mlp.c_fc2", "mlp.up", kLinear, {mlp, width}, config.mlp_bias},
      {"mlp.down_proj", "mlp.c_proj", "mlp.down", kLinear, {width, mlp}, config.mlp_bias}};
  if (config.qk_norm) {
    block.push_back({"self_attn.q_norm", "q_norm", "attention.q_norm", kNorm, {config.head_size}});
    block.push_back({"self_attn.k_norm", "k_norm", "attention.k_norm", kNorm, {config.head_size}});
  }
  return {{{"embed_tokens", "wte", "tokens", kEmbedding, {config.vocab_size, width}}},
          "layers",
          block,
          {"norm", "ln_f", "norm", kNorm, {width}}};
}

}  // namespace

Shape HubTensor::shape() const {
  if (parameter == "bias") return {layer.shape[0]};
  return layer.transposed ? Shape{layer.shape[1], layer.shape[0]} : layer.shape;
}

Tensor HubTensor::ViewOf(const Tensor& whole) const {
  const Tensor rows = raw::Narrow(whole, 0, layer.first_row, layer.shape[0]);
  return layer.transposed && rows.rank() == 2 ? raw::Transpose(rows) : rows;
}

std::vector<nn::Piece> HubTensor::PiecesIn(const nn::PartDict& state) const {
  if (!state.contains(our_name())) return {};
  std::vector<nn::Piece> pieces = state.at(our_name()).pieces;
  for (auto& [box, values] : pieces) {
    box.start[0] -= layer.first_row;
    if (!layer.transposed || values.rank() != 2) continue;
    values = raw::Transpose(values);
    box = {{box.start[1], box.start[0]}, values.shape()};
  }
  return pieces;
}

bool NameEndsIn(std::string_view name, std::string_view ending) {
  return name == ending || name.ends_with(fmt::format(".{}", ending));
}

std::string_view BodyPrefix(const TransformerConfig& config) {
  return config.family == "gpt2" ? "transformer." : "model.";
}

std::vector<HubLayer> HubLayers(const TransformerConfig& config) {
  HubLayout layout = config.family == "gpt2" ? Gpt2Layout(config) : LlamaLayout(config);
  std::vector<HubLayer> layers = std::move(layout.embeddings);
  for (int64_t i = 0; i < config.layers; ++i) {
    for (HubLayer layer : layout.block) {
      layer.name = fmt::format("{}.{}.{}", layout.blocks, i, layer.name);
      layer.module = fmt::format("blocks.{}.{}", i, layer.module);
      layers.push_back(std::move(layer));
    }
  }
  layers.push_back(layout.norm);
  for (HubLayer& layer : layers) layer.name.insert(0, BodyPrefix(config));
  layers.push_back({"lm_head", "lm_head", "head", kHead, {config.vocab_size, config.width}});
  return layers;
}

std::vector<HubTensor> HubTensors(const TransformerConfig& config) {
  std::vector<HubTensor> tensors;
  for (const HubLayer& layer : HubLayers(config)) {
    if (layer.kind != kHead || !config.tied_head) tensors.push_back({layer, "weight"});
    if (layer.bias) tensors.push_back({layer, "bias"});
  }
  return tensors;
}

}  // namespace infini_train::models
