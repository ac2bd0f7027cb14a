#include "infini_train/data/row_encoder.h"

#include <algorithm>
#include <iterator>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "infini_train/core/error.h"
#include "infini_train/io/json.h"

namespace infini_train::data {
namespace {

using io::Field;
using nlohmann::json;

// Exported tables write null for a column that a row lacks.
bool HasField(const json& object, std::string_view key) { return !Field(object, key).is_null(); }

std::string StringField(const json& object, std::string_view key) {
  const json& value = Field(object, key);
  INFINI_CHECK(value.is_string(), "\"{}\" must be a string, but is {}", key,
               value.is_null() ? "missing or null" : fmt::format("of type {}", value.type_name()));
  return value;
}

std::string OptionalStringField(const json& object, std::string_view key) {
  return HasField(object, key) ? StringField(object, key) : "";
}

// Training on such a row without its tools would teach something else than it says.
void RejectToolUse(const json& object) {
  for (const char* key : {"tools", "tool_calls", "function_call"}) {
    const json& value = Field(object, key);
    INFINI_CHECK(value.empty() || value == json("") || value == "[]", "\"{}\" is not supported", key);
  }
}

// A string, or a list of parts of type "text".
std::string ReadContent(const json& message, std::string_view key) {
  if (!Field(message, key).is_array()) return StringField(message, key);
  std::string content;
  for (const json& part : Field(message, key)) {
    INFINI_CHECK(Field(part, "type") == "text", "only parts of type \"text\" are supported in \"{}\"", key);
    content += StringField(part, "text");
  }
  return content;
}

bool IsTrained(const json& message) {
  const json& weight = Field(message, "weight");
  if (weight.is_boolean()) return weight;
  INFINI_CHECK(weight.is_null() || weight == 0 || weight == 1, "\"weight\" must be the number 0 or 1");
  return weight != 0;
}

// {"role", "content"}, or ShareGPT's {"from", "value"}.
Message ReadMessage(const json& message) {
  RejectToolUse(message);
  const bool share_gpt = HasField(message, "from");
  std::string role = StringField(message, share_gpt ? "from" : "role");
  if (role == "human") role = "user";
  if (role == "gpt") role = "assistant";
  return {.role = role,
          .content = ReadContent(message, share_gpt ? "value" : "content"),
          .reasoning = OptionalStringField(message, "reasoning_content"),
          .train = IsTrained(message)};
}

std::vector<Message> ReadMessages(const json& row, std::string_view key) {
  const json& list = Field(row, key);
  INFINI_CHECK(list.is_array() && !list.empty(), "\"{}\" must be a list of at least one message", key);
  std::vector<Message> messages;
  for (const json& message : list) messages.push_back(ReadMessage(message));
  return messages;
}

std::string ListFields(const json& row) {
  constexpr size_t kMaxListed = 8;
  std::vector<std::string> keys;
  for (auto item = row.begin(); item != row.end() && keys.size() < kMaxListed; ++item) {
    keys.push_back(json(item.key()).dump() + (item->is_null() ? " (null)" : ""));
  }
  return keys.empty() ? "no fields" : fmt::to_string(fmt::join(keys, ", "));
}

}  // namespace

RowEncoder::RowEncoder(const Tokenizer& tokenizer, const EncodeOptions& options)
    : tokenizer_(&tokenizer), chat_date_(options.chat_date) {
  if (!options.add_special_tokens) return;
  opening_ = tokenizer.vocabulary().prompt_prefix;
  if (tokenizer.eos_id()) closing_ = {*tokenizer.eos_id()};
}

Example RowEncoder::Encode(const json& row) const {
  for (const char* key : {"messages", "conversations"}) {
    if (HasField(row, key)) return EncodeChat(row, ReadMessages(row, key));
  }
  if (HasField(row, "completion")) {
    if (!Field(row, "prompt").is_array()) {
      const std::string prompt = StringField(row, "prompt");
      return EncodeCompletion(prompt, StringField(row, "completion"));
    }
    std::vector<Message> messages = ReadMessages(row, "prompt");
    for (Message& message : messages) message.train = false;
    std::ranges::move(ReadMessages(row, "completion"), std::back_inserter(messages));
    return EncodeChat(row, std::move(messages));
  }
  if (HasField(row, "instruction") && HasField(row, "output")) return EncodeAlpaca(row);
  INFINI_CHECK(
      HasField(row, "text"),
      R"(a row needs "text", "prompt" and "completion", "messages", "conversations", or "instruction" )"
      R"(and "output"; this one has {})",
      ListFields(row));
  Example document = EncodeCompletion("", StringField(row, "text"));
  document.divisible = true;
  return document;
}

Example RowEncoder::EncodeChat(const json& row, std::vector<Message> messages) const {
  RejectToolUse(row);
  const std::string system = OptionalStringField(row, "system");
  if (!system.empty() && messages[0].role != "system") {
    messages.insert(messages.begin(), {.role = "system", .content = system});
  }
  return ChatTemplate(*tokenizer_, chat_date_).Encode(messages);
}

Example RowEncoder::EncodeAlpaca(const json& row) const {
  const std::string instruction = StringField(row, "instruction");
  const std::string input = OptionalStringField(row, "input");
  const std::string output = StringField(row, "output");
  const json& history = Field(row, "history");
  if (!tokenizer_->vocabulary().chat_style && history.empty()) {
    std::string prompt = OptionalStringField(row, "system");
    if (!prompt.empty()) prompt += "\n\n";
    prompt += "### Instruction:\n" + instruction;
    if (!input.empty()) prompt += "\n\n### Input:\n" + input;
    return EncodeCompletion(prompt + "\n\n### Response:\n", output);
  }
  std::vector<Message> messages;
  const auto add_exchange = [&](const std::string& question, const std::string& answer) {
    messages.push_back({.role = "user", .content = question});
    messages.push_back({.role = "assistant", .content = answer});
  };
  for (const json& pair : history) {
    INFINI_CHECK(pair.is_array() && pair.size() == 2 && pair[0].is_string() && pair[1].is_string(),
                 "\"history\" must be a list of [question, answer] pairs");
    add_exchange(pair[0], pair[1]);
  }
  add_exchange(input.empty() ? instruction : instruction + "\n\n" + input, output);
  return EncodeChat(row, std::move(messages));
}

// The two are encoded apart, so the model is trained on the very ids that it will be prompted with.
Example RowEncoder::EncodeCompletion(std::string_view prompt, std::string_view completion) const {
  Example example;
  example.Append(opening_, false);
  example.Append(tokenizer_->Encode(prompt), false);
  example.Append(tokenizer_->Encode(completion), true);
  example.Append(closing_, true);
  return example;
}

}  // namespace infini_train::data
