#pragma once

#include <cstdint>
#include <span>

namespace infini_train::generate {

struct SamplerOptions {
  // 0 always takes the likeliest token.
  double temperature = 1;
  // Draws among only this many of the likeliest tokens; 0 for all.
  int64_t top_k = 0;

  void Check() const;
};

// The token that `uniform`, a random number in [0, 1), picks.
int64_t SampleToken(std::span<const float> logits, const SamplerOptions& options, double uniform);

}  // namespace infini_train::generate
