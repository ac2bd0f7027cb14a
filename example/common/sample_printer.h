#pragma once

#include <memory>
#include <vector>

#include "example/common/origin.h"
#include "infini_train/data/tokenizer.h"
#include "infini_train/generate/generate.h"

namespace infini_train::example {

// Streams the model's continuation of --prompt to standard output.
class SamplePrinter {
 public:
  // Encodes and checks the prompt now, so that a bad one fails before training. `tokenizer` may be null.
  SamplePrinter(const Origin& origin, const models::TransformerConfig& config,
                std::shared_ptr<const data::Tokenizer> tokenizer);

  // After a step, the text has a heading and repeats the prompt. For step 0 it is the continuation alone.
  void Print(const models::LanguageModel& model, DType dtype, int64_t step) const;

 private:
  std::shared_ptr<const data::Tokenizer> tokenizer_;  // Null where ids can only be printed as numbers.
  std::vector<int64_t> prompt_;
  generate::GenerateOptions options_;
};

}  // namespace infini_train::example
