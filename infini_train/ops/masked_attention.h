#pragma once

#include <optional>

#include "infini_train/core/tensor.h"

namespace infini_train {

struct AttentionOptions {
  // Broadcasts to (..., queries, keys): bools that are true where a query may look, or floats to add to the
  // scores.
  Tensor mask;
  double dropout = 0;
  // Query i then also sees no key past i.
  bool causal = false;
  // Of the scores; by default 1 / sqrt(head size).
  std::optional<double> scale;
};

// softmax(scale q kᵀ + mask) v, for q (..., queries, head size) and k and v (..., keys, head size). A query
// that may see nothing gets zeros. It holds all the scores, so decoders do better with CausalAttention.
Tensor ScaledDotProductAttention(const Tensor& q, const Tensor& k, const Tensor& v,
                                 const AttentionOptions& options = {});

}  // namespace infini_train
