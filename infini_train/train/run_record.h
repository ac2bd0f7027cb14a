#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "infini_train/models/source.h"
#include "infini_train/models/transformer.h"
#include "infini_train/nn/lora.h"

namespace infini_train::train {

// How to rebuild a model with adapters, whose frozen weights a checkpoint leaves out.
struct LoraRecord {
  nn::LoraOptions options;
  std::vector<std::string> layers;  // Targets for models::ApplyLora.
  // An absolute path or owner/name. If empty, the frozen weights are the fresh ones of `base_seed`.
  std::string base;
  uint64_t base_seed = 0;
};

// Empty for a model without adapters. `seed` is the one that the model was initialized with.
std::optional<LoraRecord> RecordLora(const models::Transformer& model, const models::ModelSource& base,
                                     uint64_t seed);

// What all checkpoints of a run say about it. Every part is optional.
struct RunRecord {
  std::optional<models::ModelSettings> model;
  std::optional<LoraRecord> lora;
  // The longest sequence that a model which started fresh has been trained on; 0 for a pretrained one.
  int64_t learned_length = 0;

  // Progress::sequences is a place only in data of this fingerprint, opened with this date.
  std::string data_fingerprint;
  std::string chat_date;

  // Whatever else defines the run, such as its seed and its schedule.
  std::map<std::string, std::string> settings;
};

}  // namespace infini_train::train
