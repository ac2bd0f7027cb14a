#pragma once

#include "infini_train/core/tensor.h"

// Attention on packed heads. `qkv` is (batch, length, heads + 2 kv_heads, head size): the query heads,
// then the key heads, then the value heads, as one linear layer produces them.
namespace infini_train {

// softmax(q kᵀ / sqrt(head size)) v, where each token sees itself and those before it. Returns (batch,
// length, heads, head size). Memory grows with the length, not with its square.
//
// For examples packed into one row, `positions` (batch, length) counts the tokens of each from 0, and a
// token then sees only its own example.
Tensor CausalAttention(const Tensor& qkv, int64_t kv_heads, const Tensor& positions = {});

// The cosine and sine of rotary position angles: (length, 1, head size / 2), or with a batch dimension first.
struct RopeAngles {
  Tensor cos;
  Tensor sin;
};

// Turns value i of each query and key head with value i + head size / 2, as Hugging Face pairs them.
Tensor Rope(const Tensor& qkv, int64_t kv_heads, const RopeAngles& angles);

}  // namespace infini_train
