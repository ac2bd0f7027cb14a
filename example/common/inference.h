#pragma once

#include <vector>

#include "infini_train/data/tokenizer.h"
#include "infini_train/generate/multiple_choice.h"
#include "infini_train/models/transformer.h"
#include "infini_train/train/reporter.h"

// What a run does to its model in order to generate from it, and the scores that it gives it.
namespace infini_train::example {

// For a model that is still only shapes. If the run neither trains nor exports, its matrices are held in
// `dtype`.
void StoreForInference(const nn::Module& model, DType dtype);
// Applies --quantize to the loaded model.
void QuantizeIfAsked(nn::Module& model);

// Fails if a tokenizer has made an id that the model lacks.
void CheckVocabulary(const generate::Ids& ids, const models::TransformerConfig& config);

// Reports the perplexity that goes with a validation loss.
void ReportPerplexity(double loss, train::Reporter& reporter);

// Scores the model on multiple-choice questions, if the flags name any.
class Examiner {
 public:
  // Reads and checks them now, so that a bad file fails before training. `tokenizer` may be null.
  Examiner(const data::Tokenizer* tokenizer, const models::TransformerConfig& config);

  void Report(const models::LanguageModel& model, DType dtype, int64_t step, train::Reporter& reporter) const;

 private:
  std::vector<generate::Choices> questions_;
};

}  // namespace infini_train::example
