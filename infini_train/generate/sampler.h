#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "infini_train/kernels/sample.h"

namespace infini_train::generate {

// temperature, top_k, top_p and repetition_penalty.
using SamplerOptions = kernels::SamplingRule;

void CheckSamplerOptions(const SamplerOptions& options);

// Draws tokens for a batch of texts on their device, and keeps the latest there until the host asks.
class Sampler {
 public:
  static constexpr int64_t kMostUnread = kernels::DrawState::kRecent;

  struct Text {
    std::span<const int64_t> ids;  // So far, for the penalty.
    RandomKey key;
  };

  // A text's draw number `first_draw + i` depends on its key and that number alone.
  Sampler(const SamplerOptions& options, const std::vector<Text>& texts, int64_t vocabulary, Device device,
          int64_t first_draw = 0);

  // Writes a token for each row of `logits` to `ids`, and adds 1 to `positions`. RepeatedWork can record it.
  void Draw(const Tensor& logits, const Tensor& ids, const Tensor& positions) const;
  // Waits for each text's tokens since the last call, of which there may be up to kMostUnread. A token is -1
  // where the logits were not finite.
  std::vector<std::vector<int64_t>> Read();

 private:
  SamplerOptions options_;
  Tensor states_;
  Tensor seen_;
  int64_t read_;
};

}  // namespace infini_train::generate
