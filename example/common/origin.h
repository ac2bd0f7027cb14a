#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "infini_train/data/tokenizer.h"
#include "infini_train/train/checkpoint.h"

namespace infini_train::example {

// Where a run's model and tokenizer come from.
struct Origin {
  // All the weights, or the base model of a LoRA checkpoint.
  models::ModelSource source;
  // The one that the run resumes, or else one that --model names.
  std::optional<train::Checkpoint> checkpoint;

  // Null unless the checkpoint has adapters.
  const train::LoraRecord* lora() const;
  // Of the weights that no file holds.
  uint64_t WeightSeed() const;
  // RunRecord::learned_length, with this run's training.
  int64_t LearnedLength() const;
  // Whether this run or the checkpoint's does. Then the model's ids need not be bytes.
  bool LearnsFromTokenFiles() const;

  // --tokenizer, or else the checkpoint. Empty for the source's folder.
  std::optional<std::filesystem::path> TokenizerPlace() const;
  // What a checkpoint needs besides its tensors to open alone, by name.
  std::map<std::string, std::filesystem::path> CompanionFiles() const;
};

// From --model or --llmc_filepath, and from the checkpoint of --load, with which they must agree.
Origin OpenOrigin(std::string_view family, const std::optional<train::Checkpoint>& resumed);

// That of --tokenizer or --tokenizer_bin, or else the model's. Null if there is none, or no use for it.
std::shared_ptr<const data::Tokenizer> OpenTokenizer(const Origin& origin);

// The checkpoint's or the source's. A fresh tiny model takes the tokenizer's vocabulary.
models::TransformerConfig ChooseConfig(const Origin& origin, const data::Tokenizer* tokenizer);

}  // namespace infini_train::example
