#include "infini_train/generate/multiple_choice.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "infini_train/autograd/mode.h"
#include "infini_train/core/progress.h"
#include "infini_train/kernels/raw.h"

namespace infini_train::generate {
namespace {

// A context with one of its endings.
struct Candidate {
  Ids ids;
  int64_t ending_length;
  double loss = 0;  // Summed over the ending.
};

// In one pass, with padding at the rows' ends, where no real token sees it.
void SetLosses(const models::LanguageModel& model, std::span<Candidate> batch, int64_t length) {
  const Device device = model.device();
  Ids inputs(batch.size() * length), places, targets;
  for (int64_t row = 0; row < std::ssize(batch); ++row) {
    const Ids& ids = batch[row].ids;
    std::copy(ids.begin(), ids.end() - 1, inputs.begin() + row * length);
    for (int64_t i = std::ssize(ids) - batch[row].ending_length; i < std::ssize(ids); ++i) {
      places.push_back(row * length + i - 1);
      targets.push_back(ids[i]);
    }
  }
  const Shape count = {std::ssize(places)};
  const Tensor logits =
      raw::Contiguous(model.LogitsAt({Tensor::FromVector(inputs, {std::ssize(batch), length}, device)},
                                     Tensor::FromVector(places, count, device)));
  const Tensor losses = logits.NewEmpty(count);
  kernels::cross_entropy(device, {.losses = losses,
                                  .logits = logits,
                                  .targets = Tensor::FromVector(targets, count, device),
                                  .classes = logits.size(1),
                                  .grad_scale = 0});

  const std::vector<double> values = losses.ToVector<double>();
  auto next = values.begin();
  for (Candidate& candidate : batch) {
    candidate.loss = std::reduce(next, next + candidate.ending_length);
    next += candidate.ending_length;
    INFINI_CHECK(!std::isnan(candidate.loss), "the model's logits are not finite");
  }
}

std::vector<Candidate> ScoredCandidates(const models::LanguageModel& model,
                                        const std::vector<Choices>& questions) {
  constexpr int64_t kTokensPerBatch = 2048;
  std::vector<Candidate> all;
  for (const Choices& question : questions) {
    question.Check(model.max_length());
    for (const Ids& ending : question.endings) {
      const int64_t kept =
          std::min(std::ssize(question.context), model.max_length() + 1 - std::ssize(ending));
      Ids ids(question.context.end() - kept, question.context.end());
      ids.insert(ids.end(), ending.begin(), ending.end());
      all.push_back({std::move(ids), std::ssize(ending)});
    }
  }
  ProgressMeter meter("scoring", std::ssize(all), "endings");
  for (auto first = all.begin(), end = first; first != all.end(); first = end) {
    int64_t length = 0;
    for (; end != all.end() && (end - first) * std::max(length, std::ssize(end->ids)) < kTokensPerBatch;
         ++end)
      length = std::max(length, std::ssize(end->ids) - 1);
    SetLosses(model, {first, end}, length);
    meter.Advance(end - first);
  }
  return all;
}

}  // namespace

void Choices::Check(int64_t max_length) const {
  INFINI_CHECK(!context.empty(), "a question needs a context of at least one token");
  INFINI_CHECK(answer >= 0 && answer < std::ssize(endings), "the answer {} is none of the {} endings", answer,
               endings.size());
  for (const Ids& ending : endings) {
    INFINI_CHECK(!ending.empty() && std::ssize(ending) <= max_length,
                 "an ending has {} tokens, and needs from 1 to the model's context of {}", ending.size(),
                 max_length);
  }
}

Accuracy ScoreChoices(const models::LanguageModel& model, const std::vector<Choices>& questions) {
  INFINI_CHECK(!questions.empty(), "there are no questions to score");
  const NoGrad no_grad;
  const std::vector<Candidate> candidates = ScoredCandidates(model, questions);
  const auto mean_loss = [](const Candidate& candidate) { return candidate.loss / candidate.ending_length; };
  double by_total = 0, by_mean = 0;
  auto first = candidates.begin();
  for (const Choices& question : questions) {
    const auto end = first + std::ssize(question.endings);
    by_total += std::ranges::min_element(first, end, {}, &Candidate::loss) == first + question.answer;
    by_mean += std::ranges::min_element(first, end, {}, mean_loss) == first + question.answer;
    first = end;
  }
  return {by_total / questions.size(), by_mean / questions.size()};
}

}  // namespace infini_train::generate
