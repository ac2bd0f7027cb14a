#include "infini_train/generate/sampler.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "test/support/errors.h"
#include "test/support/tensors.h"

namespace infini_train {
namespace {

using generate::Sampler;
using generate::SamplerOptions;

RUN_ON_EACH_DEVICE(Sampling);

// A token for each of `rows` copies of the logits, after the tokens `seen`.
std::vector<int64_t> DrawOnce(const std::vector<float>& logits, const SamplerOptions& options, int64_t rows,
                              Device device, const std::vector<int64_t>& seen = {}) {
  std::vector<Sampler::Text> texts;
  texts.reserve(rows);
  for (int64_t row = 0; row < rows; ++row) texts.push_back({seen, RandomKey(5).Fold(row)});
  Sampler sampler(options, texts, std::ssize(logits), device);
  const Tensor ids = Zeros({rows}, DType::kInt64, device), positions = Zeros({rows}, DType::kInt64, device);
  sampler.Draw(Expand(Floats(logits, device), {rows, std::ssize(logits)}), ids, positions);
  EXPECT_THAT(positions.ToVector<int64_t>(), testing::Each(1));
  std::vector<int64_t> tokens;
  for (const std::vector<int64_t>& drawn : sampler.Read()) tokens.push_back(drawn.at(0));
  return tokens;
}

// By sorting, in float64.
std::vector<double> ProbabilitiesOf(const std::vector<float>& logits, const SamplerOptions& options,
                                    const std::vector<int64_t>& seen) {
  std::vector<double> p(logits.begin(), logits.end());
  for (const int64_t id : seen)
    p[id] = p[id] < 0 ? p[id] * options.repetition_penalty : p[id] / options.repetition_penalty;
  for (double& value : p) value = std::exp(value / options.temperature);
  std::vector<double> sorted = p;
  std::ranges::sort(sorted, std::greater());
  if (options.top_k > 0) sorted.resize(std::min<size_t>(options.top_k, sorted.size()));
  const double needed = options.top_p * std::reduce(sorted.begin(), sorted.end());
  double kept = 0, least = 0;
  for (size_t i = 0; i < sorted.size() && kept < needed; ++i) kept += least = sorted[i];
  for (double& value : p) value = value >= least ? value / kept : 0;
  return p;
}

TEST_P(Sampling, PassesAChiSquaredTestUnderEveryRule) {
  constexpr int64_t kDraws = 6000;
  const std::vector<float> logits = (Normal({301}, RandomKey(1), 2) - 3).ToVector();
  const int64_t best = std::ranges::max_element(logits) - logits.begin();
  const std::vector<int64_t> seen = {best, (best + 1) % 301, (best + 7) % 301};
  for (const SamplerOptions options :
       {SamplerOptions{},
        {.temperature = 0.6},
        {.temperature = 3},
        {.top_k = 7},
        {.top_k = 999},
        {.top_p = 0.7},
        {.repetition_penalty = 3},
        {.temperature = 2, .top_k = 40, .top_p = 0.6, .repetition_penalty = 1.5}}) {
    std::vector<double> counts(logits.size());
    for (const int64_t token : DrawOnce(logits, options, kDraws, device(), seen)) ++counts.at(token);
    const std::vector<double> p = ProbabilitiesOf(logits, options, seen);
    // Rare tokens share a bin.
    double statistic = 0, bins = 0, rare_expected = 0, rare_count = 0;
    for (size_t i = 0; i < p.size(); ++i) {
      const double expected = p[i] * kDraws;
      EXPECT_TRUE(p[i] > 0 || counts[i] == 0) << "token " << i << " is ruled out";
      if (expected >= 5) {
        statistic += std::pow(counts[i] - expected, 2) / expected, ++bins;
      } else {
        rare_expected += expected, rare_count += counts[i];
      }
    }
    if (rare_expected > 0) statistic += std::pow(rare_count - rare_expected, 2) / rare_expected;
    EXPECT_LT(statistic, bins + 4 * std::sqrt(2 * bins))
        << options.temperature << ' ' << options.top_k << ' ' << options.top_p;
  }
}

TEST_P(Sampling, KeepsExactlyTheLikeliestOfALargeVocabulary) {
  std::vector<float> logits = (Normal({50257}, RandomKey(2)) - 100).ToVector();
  logits[50256] = logits[4097] = -90, logits[3] = -90.25, logits[9] = -90.26, logits[77] = -INFINITY;
  const auto drawn = [&](const SamplerOptions& options) {
    const std::vector<int64_t> tokens = DrawOnce(logits, options, 40, device());
    return std::set(tokens.begin(), tokens.end());
  };
  EXPECT_THAT(drawn({.temperature = 0}), testing::ElementsAre(4097));
  EXPECT_THAT(drawn({.temperature = 1e-30}), testing::ElementsAre(4097, 50256));
  EXPECT_THAT(drawn({.top_k = 3}), testing::ElementsAre(3, 4097, 50256));
  EXPECT_THAT(drawn({.top_k = 4, .top_p = 0.5}), testing::ElementsAre(4097, 50256));
}

TEST_P(Sampling, ReportsLogitsThatAreNotFinite) {
  for (const float bad : {NAN, INFINITY})
    EXPECT_THAT(DrawOnce({1, bad, 2}, {}, 1, device()), testing::ElementsAre(-1));
  EXPECT_ERROR(DrawOnce({1}, {.top_p = 0}, 1, device()), "top_p");
}

}  // namespace
}  // namespace infini_train
