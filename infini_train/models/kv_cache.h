#pragma once

#include <map>
#include <vector>

#include "infini_train/core/view.h"
#include "infini_train/nn/module.h"
#include "infini_train/ops/decode.h"

namespace infini_train::models {

// The keys and values of all that a batch of sequences has read. Each attention layer's part is made when the
// layer first comes by, in the shape of its heads, so a shard or a stage of a model holds only its own.
struct KvCache {
  struct Prompt {
    int64_t row;
    int64_t length;
  };

  const KeysAndValues& Of(const nn::Module& layer, const Tensor& qkv, int64_t kv_heads) {
    return layers.try_emplace(&layer, rows, capacity, qkv, kv_heads).first->second;
  }
  // Keeps what a layer makes of the packed `prompts`.
  void StorePrompts(const nn::Module& layer, const Tensor& qkv, int64_t kv_heads) {
    int64_t start = 0;
    for (const auto& [row, length] : prompts) {
      Of(layer, qkv, kv_heads).Store(row, raw::Narrow(qkv, 1, start, length));
      start += length;
    }
  }

  int64_t rows;
  int64_t capacity;
  // What the next pass holds: these prompts, packed into one row. Without any it is a decode step, which has
  // one token for each of the cache's rows, and their positions.
  std::vector<Prompt> prompts;
  // For beams: see KeysAndValues::Attend.
  Tensor owners;
  std::map<const nn::Module*, KeysAndValues> layers;
};

}  // namespace infini_train::models
