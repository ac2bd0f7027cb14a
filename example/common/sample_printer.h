#pragma once

#include <memory>
#include <vector>

#include "example/common/origin.h"
#include "infini_train/data/prompts.h"
#include "infini_train/data/tokenizer.h"
#include "infini_train/generate/generate.h"

namespace infini_train::example {

// Writes the text that the flags ask for to standard output.
class SamplePrinter {
 public:
  // Encodes and checks the prompts now, so that a bad one fails before training. `tokenizer` may be null.
  SamplePrinter(const Origin& origin, const models::TransformerConfig& config,
                std::shared_ptr<const data::Tokenizer> tokenizer);

  // After a step, the text has a heading and repeats the prompt. For step 0 it is the continuation alone.
  void Print(const models::LanguageModel& model, DType dtype, int64_t step) const;

 private:
  generate::Ids Encode(const std::string& prompt, const models::TransformerConfig& config) const;
  // Each returns the new tokens.
  std::vector<generate::Ids> Stream(const models::LanguageModel& model, generate::GenerateOptions options,
                                    bool repeats_prompt) const;
  std::vector<generate::Ids> PrintInTurn(const models::LanguageModel& model,
                                         generate::GenerateOptions options, bool repeats_prompts) const;

  std::shared_ptr<const data::Tokenizer> tokenizer_;  // Null where ids can only be printed as numbers.
  std::vector<data::Prompt> prompts_;
  std::vector<generate::Ids> encoded_;
  generate::GenerateOptions options_;
};

}  // namespace infini_train::example
