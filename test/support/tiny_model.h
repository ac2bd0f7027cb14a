#pragma once

#include <memory>

#include "infini_train/data/dataset.h"
#include "infini_train/models/transformer.h"

namespace infini_train {

// Sizes that are multiples of nothing.
inline models::TransformerConfig OddConfig() {
  return {.vocab_size = 37, .max_length = 19, .layers = 2, .width = 21, .heads = 3, .mlp_width = 29};
}

inline std::unique_ptr<models::Transformer> OddModel(Device device = {},
                                                     const models::TransformerConfig& config = OddConfig()) {
  auto model = std::make_unique<models::Transformer>(config);
  model->Initialize(device, 1);
  return model;
}

// Sequences that count upwards. Sequence i has its first i % kLength targets left out.
class CountingDataset : public data::Dataset {
 public:
  static constexpr int64_t kLength = 11;

  int64_t size() const override { return 23; }
  void AppendTo(data::Batch& batch, int64_t index) const override {
    ++batch.rows;
    batch.length = kLength;
    for (int64_t t = 0; t < kLength; ++t) {
      batch.inputs.push_back(index + t);
      batch.targets.push_back(t < index % kLength ? data::kNoTarget : index + t + 1);
    }
    batch.supervised_tokens += kLength - index % kLength;
  }
  std::string fingerprint() const override { return "counting"; }
  std::string summary() const override { return "counting"; }
};

}  // namespace infini_train
