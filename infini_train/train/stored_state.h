#pragma once

#include "infini_train/nn/module.h"
#include "infini_train/train/run_record.h"

namespace infini_train::train {

// Views of what a checkpoint holds of a model, by global name and without padding.
struct StoredState {
  StoredState(const nn::Module& model, const RunRecord& record);

  nn::PartDict weights;
  // Under LoRA, the first values of each frozen weight, by which a resumed run knows its base model.
  nn::PartDict base_samples;
};

}  // namespace infini_train::train
