#pragma once

#include <algorithm>

#include "infini_train/nn/module.h"
#include "infini_train/train/run_record.h"

namespace infini_train::train {

// Views of what a checkpoint holds of a model, by global name and without padding.
struct StoredState {
  StoredState(const nn::Module& model, const RunRecord& record) {
    constexpr int64_t kSampleValues = 256;
    for (const nn::Parameter& parameter : model.Parameters()) {
      const Tensor value = parameter.Unpadded(parameter.value);
      if (record.lora && !parameter.value.requires_grad()) {
        base_samples[parameter.name] =
            value.Alias({std::min(value.numel(), kSampleValues)}, {1}, value.offset());
      } else {
        weights[parameter.name] = value;
      }
    }
  }

  nn::StateDict weights;
  // Under LoRA, the first values of each frozen weight, by which a resumed run knows its base model.
  nn::StateDict base_samples;
};

}  // namespace infini_train::train
