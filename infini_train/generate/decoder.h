#pragma once

#include <span>
#include <vector>

#include "infini_train/models/kv_cache.h"
#include "infini_train/models/language_model.h"

namespace infini_train::generate {

using Ids = std::vector<int64_t>;

// Runs a model over a batch of growing sequences, so that it reads each token once. Use it under NoGrad.
class Decoder {
 public:
  // With room for `capacity` tokens in each row.
  Decoder(const models::LanguageModel& model, int64_t rows, int64_t capacity);

  // Starts the first rows with these prompts, of any lengths. Returns the logits (prompts, vocabulary) of the
  // tokens to follow them.
  Tensor Prefill(const std::vector<std::span<const int64_t>>& prompts);
  // Gives each row its token of `ids` at its place in `positions`, and returns the logits of the next ones.
  // It stays on the device, so RepeatedWork can record it.
  Tensor Step();

  // Both are (rows, 1) int64, for the caller to write. Prefill leaves the positions at the prompts' last
  // tokens.
  const Tensor& ids() const { return step_.ids; }
  const Tensor& positions() const { return step_.positions; }

  // Makes each row go on from the first `length` tokens of its parent row, without copying their keys.
  void Branch(const std::vector<int32_t>& parents, int64_t length);

 private:
  const models::LanguageModel& model_;
  models::KvCache cache_;
  models::Tokens step_;
  std::vector<int32_t> owners_;
};

}  // namespace infini_train::generate
