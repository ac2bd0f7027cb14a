#pragma once

#include <span>
#include <string>

#include <nlohmann/json_fwd.hpp>

#include "infini_train/data/chat_template.h"
#include "infini_train/data/example.h"
#include "infini_train/data/tokenizer.h"

namespace infini_train::data {

struct EncodeOptions {
  // Puts the model's prefix before a document and its EOS after. A conversation always has its template's.
  bool add_special_tokens = true;
  std::string chat_date = Today();
};

// Turns a row of any known layout into an example: text, prompt and completion, messages, Alpaca or ShareGPT.
class RowEncoder {
 public:
  RowEncoder(const Tokenizer& tokenizer, const EncodeOptions& options);

  Example Encode(const nlohmann::json& row) const;

  // What goes around a document.
  std::span<const int64_t> opening() const { return opening_; }
  std::span<const int64_t> closing() const { return closing_; }

 private:
  Example EncodeChat(const nlohmann::json& row, std::vector<Message> messages) const;
  Example EncodeAlpaca(const nlohmann::json& row) const;
  Example EncodeCompletion(std::string_view prompt, std::string_view completion) const;

  const Tokenizer* tokenizer_;
  std::string chat_date_;
  std::vector<int64_t> opening_;
  std::vector<int64_t> closing_;
};

}  // namespace infini_train::data
