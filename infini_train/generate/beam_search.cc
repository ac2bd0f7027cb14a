#include "infini_train/generate/beam_search.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "infini_train/core/repeated_work.h"
#include "infini_train/kernels/kernels.h"
#include "infini_train/ops/copy.h"
#include "infini_train/ops/create.h"

namespace infini_train::generate {
namespace {

struct Beam {
  Ids ids;             // With the prompt.
  float score = 0;     // The log-probability of the rest.
  int32_t parent = 0;  // Its place among the beams of the step before.
};

struct Extension {
  float score;
  int32_t beam;
  int64_t token;
};

// The cross-entropy of token 0 in each row, from which the others' follow.
std::vector<float> FirstTokenLosses(const Tensor& logits) {
  const Tensor losses = logits.NewEmpty({logits.size(0)});
  const Tensor targets = Zeros(losses.shape(), DType::kInt64, logits.device());
  kernels::cross_entropy(logits.device(), {losses, Contiguous(logits), targets, logits.size(1), 0});
  return losses.ToVector();
}

// The `count` best ways to add a token to one of the beams, best first. Each beam has a row of `logits`.
std::vector<Extension> BestExtensions(const std::vector<Beam>& beams, const Tensor& logits, size_t count,
                                      const SamplerOptions& rule) {
  const int64_t vocabulary = logits.size(1);
  const std::vector<float> losses = FirstTokenLosses(logits);
  std::vector<float> values = logits.ToVector();
  std::vector<Extension> best;
  float to_beat = -INFINITY;
  for (int32_t beam = 0; beam < std::ssize(beams); ++beam) {
    const std::span scores(&values[beam * vocabulary], vocabulary);
    const float log_total = losses[beam] + scores[0];
    INFINI_CHECK(std::isfinite(log_total), "the model's logits are not finite");
    for (float& score : scores) score -= log_total;
    for (const int64_t id : std::set(beams[beam].ids.begin(), beams[beam].ids.end()))
      scores[id] = rule.Penalized(scores[id]);
    for (int64_t token = 0; token < vocabulary; ++token) {
      const float score = beams[beam].score + scores[token];
      if (score <= to_beat) continue;
      best.insert(std::ranges::upper_bound(best, score, std::greater(), &Extension::score),
                  {score, beam, token});
      if (best.size() > count) best.pop_back();
      if (best.size() == count) to_beat = best.back().score;
    }
  }
  return best;
}

// Gives the logits that follow each beam, from a cache for as long as the beams fit the window.
class BeamReader {
 public:
  BeamReader(const models::LanguageModel& model, int64_t longest, const GenerateOptions& options)
      : rows_(options.beams.count),
        window_(std::min(longest, options.window.value_or(model.max_length()))),
        decoder_(model, rows_, window_),
        step_(model.device(), [this] { CopyInto(logits_, decoder_.Step()); }, options.cuda_graph) {}

  Tensor Read(const std::vector<Beam>& beams) {
    const int64_t length = std::ssize(beams[0].ids);
    if (!logits_.defined() || length > window_) {
      std::vector<std::span<const int64_t>> visible;
      visible.reserve(beams.size());
      for (const Beam& beam : beams) visible.push_back(std::span(beam.ids).last(std::min(length, window_)));
      Tensor logits = decoder_.Prefill(visible);
      logits_ = logits.NewEmpty({rows_, logits.size(1)});
      return logits;
    }
    std::vector<int32_t> parents(rows_);
    Ids last(rows_);
    for (size_t row = 0; row < beams.size(); ++row)
      parents[row] = beams[row].parent, last[row] = beams[row].ids.back();
    decoder_.Branch(parents, length - 1);
    CopyInto(decoder_.ids(), Tensor::FromVector(last, {rows_, 1}));
    Fill(decoder_.positions(), length - 1);
    step_.Run();
    return logits_;
  }

 private:
  int64_t rows_;
  int64_t window_;
  Decoder decoder_;
  Tensor logits_;
  RepeatedWork step_;
};

}  // namespace

Ids SearchBeams(const models::LanguageModel& model, const Ids& prompt, const GenerateOptions& options) {
  if (options.max_new_tokens == 0) return {};
  const size_t count = options.beams.count;
  const std::set stop_ids(options.stop_ids.begin(), options.stop_ids.end());
  BeamReader reader(model, std::ssize(prompt) + std::min(options.max_new_tokens - 1, model.max_length()),
                    options);
  std::vector<Beam> beams = {{prompt}};
  std::multimap<double, Ids, std::greater<>> finished;  // The best `count`, by their final scores.

  for (int64_t length = 1; !beams.empty(); ++length) {
    const double divisor = std::pow(length, options.beams.length_penalty);
    // So many that `count` go on even if every beam could stop.
    const auto extensions =
        BestExtensions(beams, reader.Read(beams), (1 + stop_ids.size()) * count, options.sampler);
    std::vector<Beam> next;
    for (size_t rank = 0; rank < extensions.size() && next.size() < count; ++rank) {
      const auto [score, parent, token] = extensions[rank];
      Ids ids = beams[parent].ids;
      ids.push_back(token);
      if (length < options.max_new_tokens && !stop_ids.contains(token)) {
        next.push_back({std::move(ids), score, parent});
      } else if (rank < count) {
        finished.emplace(score / divisor, std::move(ids));
        if (finished.size() > count) finished.erase(std::prev(finished.end()));
      }
    }
    beams = std::move(next);
    // The search ends when the best beam, were it finished now, would not be kept.
    if (finished.size() == count && !beams.empty() && beams[0].score / divisor <= finished.rbegin()->first)
      break;
  }
  const Ids& best = finished.begin()->second;
  return {best.begin() + std::ssize(prompt), best.end()};
}

}  // namespace infini_train::generate
