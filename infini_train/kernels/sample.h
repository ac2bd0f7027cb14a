#pragma once

#include <cmath>

#include "infini_train/core/kernel.h"
#include "infini_train/core/random.h"
#include "infini_train/core/tensor.h"
#include "infini_train/kernels/math.h"

// The kernel that draws tokens, and the rules that its back ends share.
namespace infini_train::kernels {

// As in Transformers: the penalty comes first, then the temperature, top_k and top_p. Tokens that tie stay or
// go together.
struct SamplingRule {
  // 0 always takes the likeliest token.
  float temperature = 1;
  // Draws among only this many of the likeliest tokens; 0 for all.
  int64_t top_k = 0;
  // Draws among the fewest of the likeliest tokens whose probabilities add up to this.
  float top_p = 1;
  // Above 1, makes the tokens that the text already has less likely.
  float repetition_penalty = 1;

  INFINI_HOST_DEVICE float Penalized(float score) const {
    return score < 0 ? score * repetition_penalty : score / repetition_penalty;
  }

  // Relative to that of the best score.
  INFINI_HOST_DEVICE float Weight(float score, float best) const {
    return math::Exp((score - best) * (1 / (temperature + 1e-30F)));
  }

  // The lowest score that may be drawn. `count(floor)` and `mass(floor)` are the number and the summed weight
  // of the scores at or above a floor. Searching for it needs no sort, which suits a GPU.
  template <typename Count, typename Mass>
  INFINI_HOST_DEVICE float Floor(float best, const Count& count, const Mass& mass) const {
    if (temperature == 0) return best;
    float floor = -INFINITY;
    if (top_k > 0) floor = HighestWhere(best, [&](float at) { return count(at) >= top_k; });
    if (top_p == 1) return floor;
    const float needed = top_p * mass(floor);
    return HighestWhere(best, [&](float at) { return at <= floor || mass(at) >= needed; });
  }

 private:
  template <typename Holds>
  INFINI_HOST_DEVICE static float HighestWhere(float best, const Holds& holds) {
    float low = best, high = best;
    for (float gap = 1; low > -INFINITY && !holds(low); gap *= 2) high = low, low = best - gap;
    while (true) {
      const float middle = low / 2 + high / 2;
      if (middle <= low || middle >= high) return low;
      (holds(middle) ? low : high) = middle;
    }
  }
};

// What a row carries from each draw to the next.
struct DrawState {
  static constexpr int kRecent = 8;

  // Notes a token, or with -1 that the logits were not finite.
  INFINI_HOST_DEVICE void Add(int64_t token) { recent[draws++ % kRecent] = token; }
  INFINI_HOST_DEVICE float Uniform() const { return static_cast<float>(key.Bits(draws) >> 40) * 0x1p-24F; }

  RandomKey key;
  int64_t draws = 0;
  int64_t recent[kRecent] = {};
};

// Draws a token for each row, and moves the row on to it, so that the next step needs nothing from the host.
struct SampleArgs {
  Tensor ids;        // (rows) int64: the tokens
  Tensor positions;  // (rows) int64, each raised by 1
  Tensor states;     // The bytes of a DrawState for each row
  Tensor seen;       // (rows, vocabulary) bool: the tokens to penalize, which the new ones join. Optional
  Tensor logits;     // (rows, vocabulary), with any stride between rows
  SamplingRule rule;
};
inline constinit Kernel<void(const SampleArgs&)> sample{"sample"};

}  // namespace infini_train::kernels
