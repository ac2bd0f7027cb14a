#pragma once

#include <cstdint>
#include <string>

#include "infini_train/data/tokenizer.h"

namespace infini_train::data {

// Decodes sampled ids one at a time into valid UTF-8. A character that spans tokens is held back until it is
// whole, and bytes that form none become U+FFFD.
class StreamDecoder {
 public:
  // The tokenizer must outlive the decoder.
  explicit StreamDecoder(const Tokenizer& tokenizer) : tokenizer_(&tokenizer) {}

  // The text that `id` completes, which may be empty.
  std::string Push(int64_t id);
  // Ends the text: U+FFFD if it stopped inside a character, else nothing.
  std::string Finish();

 private:
  const Tokenizer* tokenizer_;
  std::string pending_;
};

}  // namespace infini_train::data
