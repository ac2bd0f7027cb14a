#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "infini_train/data/example.h"
#include "infini_train/data/tokenizer.h"

namespace infini_train::data {

struct Message {
  std::string role;  // "system", "user" or "assistant".
  std::string content;
  std::string reasoning;  // An answer's chain of thought, which only Qwen3 writes out.
  bool train = true;      // False keeps an answer out of the loss.

  bool supervised() const { return train && role == "assistant"; }
};

// The local date as chat templates write it: "26 Jul 2024".
std::string Today();

// Lays out conversations as Transformers' apply_chat_template does, except that a message which spells a
// special token stays text.
class ChatTemplate {
 public:
  // Throws if the tokenizer has no template, or an unknown one. The tokenizer must outlive this object.
  explicit ChatTemplate(const Tokenizer& tokenizer, std::string date = Today());

  // A whole conversation. The answers and the tokens that close them are supervised.
  Example Encode(std::span<const Message> messages) const;
  // A conversation followed by the opening of the next answer.
  std::vector<int64_t> EncodePrompt(std::span<const Message> messages) const;
  // The ids that end an answer.
  std::vector<int64_t> stop_ids() const;

 private:
  std::vector<Message> Arrange(std::span<const Message> messages) const;
  void AppendTurn(Example& chat, const Message& message) const;
  void AppendOpenTurn(Example& chat, const Message& message) const;
  int64_t SpecialId(const std::string& token) const;
  int64_t EndOfTurnId() const;

  const Tokenizer* tokenizer_;
  ChatStyle style_;
  std::string date_;
};

}  // namespace infini_train::data
