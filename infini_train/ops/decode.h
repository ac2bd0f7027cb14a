#pragma once

#include <optional>

#include "infini_train/ops/attention.h"
#include "infini_train/ops/feed_forward.h"
#include "infini_train/ops/norm.h"

// Ops for generating text, where each sequence gains a token at a time. They have no gradients.
namespace infini_train {

// A matrix as int8 multiples of a float32 scale for each row.
struct Int8Matrix {
  Tensor values;
  Tensor scales;
};
Int8Matrix QuantizeRows(const Tensor& matrix);

struct DecodeLinearOptions {
  // AddNorm's arguments, for a norm of x before the product.
  struct Norm {
    Tensor branch, weight, bias;
    NormOptions options;
  };

  Tensor scales;  // With an int8 weight.
  std::optional<Norm> norm;
  std::optional<Activation> activation;
  bool float32_result = false;
};

// Activate(Linear(AddNorm(x))), with the norm's sum. For a few rows it is one kernel, which takes as long as
// reading the weight does.
Normed DecodeLinear(const Tensor& x, const LinearWeights& weights, const DecodeLinearOptions& options = {});

// The keys and values that one attention layer has seen, for several sequences.
class KeysAndValues {
 public:
  // For heads like those of `qkv`: see ops/attention.h.
  KeysAndValues(int64_t rows, int64_t capacity, const Tensor& qkv, int64_t kv_heads);

  // Starts a row with the tokens of `qkv` (1, length, packed heads, head size), already turned by Rope.
  void Store(int64_t row, const Tensor& qkv) const;

  // CausalAttention(Rope(qkv)) for one more token in each row, which is stored too. `positions` (rows, 1)
  // says how many come before it, and must be below the capacity. With `owners` (rows, capacity; int32), each
  // of those is read from the row named there, so that beams can share their past.
  Tensor Attend(const Tensor& qkv, const Tensor& positions, const std::optional<RopeAngles>& angles,
                const Tensor& owners = {}) const;

 private:
  Tensor cache_;
  Tensor counters_;
};

}  // namespace infini_train
