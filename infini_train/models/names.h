#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "infini_train/core/tensor.h"
#include "infini_train/models/config.h"
#include "infini_train/nn/shard.h"
#include "infini_train/ops/linear_weights.h"

// The map between Hugging Face's names, llm.c's and a Transformer's, for loading, export and adapters alike.
namespace infini_train::models {

enum class LayerKind { kEmbedding, kNorm, kLinear, kHead };

// One of Hugging Face's layers: a range of rows in one of ours, which may pack several.
struct HubLayer {
  std::string name;            // model.layers.0.self_attn.k_proj
  std::string_view llmc_name;  // attn.c_attn, in every block
  std::string module;          // blocks.0.attention.qkv
  LayerKind kind;
  Shape shape;  // Of its weight, with the outputs first.
  bool bias = false;
  int64_t first_row = 0;
  bool transposed = false;  // GPT-2's Conv1D stores its weight with the inputs first.

  RowRange rows() const { return {first_row, shape[0]}; }
  std::string_view short_name() const { return std::string_view(name).substr(name.rfind('.') + 1); }
  bool operator==(const HubLayer&) const = default;
};

struct HubTensor {
  HubLayer layer;
  std::string parameter;  // "weight" or "bias"

  std::string name() const { return layer.name + "." + parameter; }
  std::string our_name() const { return layer.module + "." + parameter; }
  // As stored.
  Shape shape() const;
  // Its part of our parameter, laid out as stored.
  Tensor ViewOf(const Tensor& whole) const;
  // The pieces that `state` has of our parameter, laid out and placed as in the stored tensor. They may reach
  // outside it.
  std::vector<nn::Piece> PiecesIn(const nn::PartDict& state) const;
};

// PEFT's rule for targets: whether `ending` is the name or its last dotted parts.
bool NameEndsIn(std::string_view name, std::string_view ending);

// Starts every name but the head's. The file of a model that was saved without its head leaves it out.
std::string_view BodyPrefix(const TransformerConfig& config);

// From the token embedding to the head, which is listed even if it is tied. Blocks are in llm.c's order.
std::vector<HubLayer> HubLayers(const TransformerConfig& config);
// The tensors of a model's files, which hold no tied head.
std::vector<HubTensor> HubTensors(const TransformerConfig& config);

}  // namespace infini_train::models
