#pragma once

#include <vector>

#include "infini_train/generate/decoder.h"

namespace infini_train::generate {

struct Choices {
  Ids context;
  std::vector<Ids> endings;
  int64_t answer = 0;

  // Fails unless each ending, and at least one token before it, fits the model's context.
  void Check(int64_t max_length) const;
};

// The share of the questions whose right ending the model finds likeliest.
struct Accuracy {
  double by_total = 0;  // By the sum of the ending's log-probabilities.
  double by_mean = 0;   // By their mean, which does not favour short endings.
};

// In the current Autocast. A context loses its start if it is too long for the model.
Accuracy ScoreChoices(const models::LanguageModel& model, const std::vector<Choices>& questions);

}  // namespace infini_train::generate
