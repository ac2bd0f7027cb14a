#pragma once

#include "infini_train/core/tensor.h"

namespace infini_train::models {

// The probabilities of dropping an embedded value, an attention weight, and a value of a block's branch.
struct DropoutRates {
  double embedding = 0;
  double attention = 0;
  double residual = 0;

  bool operator==(const DropoutRates&) const = default;
};

// The dropout of one forward pass; by default none. A sequence's masks are a pure function of its seed, so
// they do not depend on the batch that it is in, and recomputation, pipelines and resumed runs repeat them.
class PassDropout {
 public:
  // Sequences whose seeds are this far apart share no mask.
  static constexpr int64_t kSeedsPerSequence = 1 << 16;

  PassDropout() = default;
  // `seeds` (batch) are int64, on the device.
  PassDropout(const DropoutRates& rates, Tensor seeds) : rates_(rates), seeds_(std::move(seeds)) {}

  Tensor OfEmbedding(const Tensor& x) const;

  PassDropout InBlock(int64_t index) const;
  // Of a block's branch 0 or 1.
  Tensor OfBranch(int branch, const Tensor& x) const;
  // CausalAttention. With a rate, it holds all the scores.
  Tensor Attend(const Tensor& qkv, int64_t kv_heads, const Tensor& positions) const;

 private:
  // `draw()`, with the seed of a site in the block.
  Tensor AtSite(int site, const std::function<Tensor()>& draw) const;

  DropoutRates rates_;
  Tensor seeds_;
  int64_t first_site_ = 0;
};

}  // namespace infini_train::models
