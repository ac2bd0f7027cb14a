#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "infini_train/data/tokenizer.h"

namespace infini_train::data {

using Ids = std::vector<int64_t>;

// An id for each byte and the special tokens of every chat layout, so that ids decode to readable text.
class ReadableTokenizer : public Tokenizer {
 public:
  // Takes the EOS, prompt prefix and chat style from `settings`.
  explicit ReadableTokenizer(Vocabulary settings = {}) : Tokenizer(WithTokens(std::move(settings))) {}

  static constexpr int64_t kEos = 256;
  static constexpr int64_t kBos = 257;

 private:
  static Vocabulary WithTokens(Vocabulary vocabulary) {
    vocabulary.tokens = ByteTokenizer()->vocabulary().tokens;
    vocabulary.special_ids = ByteTokenizer()->vocabulary().special_ids;
    vocabulary.eos_id = vocabulary.eos_id.value_or(kEos);
    for (const char* token : {"<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>",
                              "<|im_start|>", "<|im_end|>"}) {
      vocabulary.special_ids[token] = std::ssize(vocabulary.tokens);
      vocabulary.tokens.emplace_back(token);
    }
    return vocabulary;
  }

  Ids EncodeChunk(std::string_view text) const override { return bytes_->Encode(text); }

  std::shared_ptr<const Tokenizer> bytes_ = ByteTokenizer();
};

}  // namespace infini_train::data
