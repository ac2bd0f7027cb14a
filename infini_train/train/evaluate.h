#pragma once

#include "infini_train/data/dataset.h"
#include "infini_train/models/language_model.h"

namespace infini_train::train {

// The loss of a host batch, summed over its supervised tokens, in the current Autocast.
Tensor SummedLoss(const models::LanguageModel& model, const data::Batch& batch, Device device);

struct Validation {
  std::shared_ptr<const data::Dataset> dataset;
  int64_t batch_size = 4;
  // Reads only this many batches from the start; 0 for all.
  int64_t max_batches = 0;
};

// The mean loss per supervised token, with each sequence counted once, in the current Autocast.
double Evaluate(const models::LanguageModel& model, const Validation& validation);

}  // namespace infini_train::train
