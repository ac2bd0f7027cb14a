#include "infini_train/generate/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "infini_train/core/error.h"

namespace infini_train::generate {

void SamplerOptions::Check() const {
  INFINI_CHECK(temperature >= 0 && std::isfinite(temperature), "the temperature must be 0 or more, not {}",
               temperature);
  INFINI_CHECK(top_k >= 0, "top_k must be 0 or more, not {}", top_k);
}

int64_t SampleToken(std::span<const float> logits, const SamplerOptions& options, double uniform) {
  options.Check();
  const auto best = std::max_element(logits.begin(), logits.end());
  INFINI_CHECK(!logits.empty() && std::isfinite(*best) &&
                   std::none_of(logits.begin(), logits.end(), [](float logit) { return std::isnan(logit); }),
               "the model's logits are not finite");
  if (options.temperature == 0) return best - logits.begin();

  std::vector<int64_t> candidates(logits.size());
  std::iota(candidates.begin(), candidates.end(), 0);
  if (options.top_k > 0 && options.top_k < std::ssize(logits)) {
    std::partial_sort(
        candidates.begin(), candidates.begin() + options.top_k, candidates.end(),
        [&](int64_t a, int64_t b) { return logits[a] > logits[b] || (logits[a] == logits[b] && a < b); });
    candidates.resize(options.top_k);
  }

  std::vector<double> cumulative;
  cumulative.reserve(candidates.size());
  double total = 0;
  for (int64_t id : candidates)
    cumulative.push_back(total += std::exp((logits[id] - *best) / options.temperature));
  return candidates[std::upper_bound(cumulative.begin(), cumulative.end() - 1, uniform * total) -
                    cumulative.begin()];
}

}  // namespace infini_train::generate
