#include "infini_train/data/chat_template.h"

#include <algorithm>
#include <ctime>

#include <fmt/chrono.h>

#include "infini_train/core/error.h"
#include "infini_train/data/utf8.h"

namespace infini_train::data {
namespace {

using Layout = ChatStyle::Layout;

bool IsLlama(Layout layout) { return layout != Layout::kChatMl && layout != Layout::kQwen3; }

std::string_view WithoutLeadingNewlines(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of('\n'), text.size()));
}

std::string_view WithoutOuterNewlines(std::string_view text) {
  return WithoutLeadingNewlines(text.substr(0, text.find_last_not_of('\n') + 1));
}

// Moves a <think> block that is written in the content to `reasoning`.
void ExtractReasoning(Message& answer) {
  constexpr std::string_view kOpen = "<think>";
  constexpr std::string_view kClose = "</think>";
  const std::string_view content = answer.content;
  if (!answer.reasoning.empty() || content.find(kClose) == content.npos) return;
  std::string_view thought = content.substr(0, content.find(kClose));
  if (const size_t open = thought.rfind(kOpen); open != thought.npos)
    thought.remove_prefix(open + kOpen.size());
  answer.reasoning = WithoutOuterNewlines(thought);
  answer.content = std::string(WithoutLeadingNewlines(content.substr(content.rfind(kClose) + kClose.size())));
}

// Qwen3 drops the reasoning of answers to earlier questions, and gives the last answer a block even if empty.
void WriteThinkBlocks(std::vector<Message>& turns) {
  const auto last_question = std::find_if(turns.rbegin(), turns.rend(), [](const Message& turn) {
    return turn.role == "user" &&
           !(turn.content.starts_with("<tool_response>") && turn.content.ends_with("</tool_response>"));
  });
  for (auto turn = turns.rbegin(); turn != turns.rend(); ++turn) {
    if (turn->role != "assistant") continue;
    ExtractReasoning(*turn);
    const bool current = last_question != turns.rend() && turn < last_question;
    if (current && (turn == turns.rbegin() || !turn->reasoning.empty())) {
      turn->content = fmt::format("<think>\n{}\n</think>\n\n{}", WithoutOuterNewlines(turn->reasoning),
                                  WithoutLeadingNewlines(turn->content));
    }
  }
}

}  // namespace

std::string Today() { return fmt::format("{:%d %b %Y}", fmt::localtime(std::time(nullptr))); }

ChatTemplate::ChatTemplate(const Tokenizer& tokenizer, std::string date)
    : tokenizer_(&tokenizer), date_(std::move(date)) {
  INFINI_CHECK(tokenizer.vocabulary().chat_style,
               "a conversation needs a chat template, and the tokenizer has none; use an instruct model's");
  style_ = *tokenizer.vocabulary().chat_style;
  INFINI_CHECK(style_.layout != Layout::kUnknown,
               "the tokenizer's chat template is unknown or modified; those published with LLaMA 3, 3.1 and "
               "3.2, SmolLM2, Qwen2, Qwen2.5 and Qwen3 are supported");
  if (style_.layout == Layout::kLlama31) date_ = "26 Jul 2024";
}

Example ChatTemplate::Encode(std::span<const Message> messages) const {
  Example chat;
  if (IsLlama(style_.layout)) chat.Append(SpecialId("<|begin_of_text|>"), false);
  for (const Message& turn : Arrange(messages)) AppendTurn(chat, turn);
  return chat;
}

std::vector<int64_t> ChatTemplate::EncodePrompt(std::span<const Message> messages) const {
  Example chat = Encode(messages);
  AppendOpenTurn(chat, {.role = "assistant", .content = std::string(style_.answer_opening)});
  return std::move(chat.ids);
}

std::vector<int64_t> ChatTemplate::stop_ids() const {
  std::vector<int64_t> ids = {EndOfTurnId()};
  const auto& special_ids = tokenizer_->vocabulary().special_ids;
  for (const char* token : {"<|eom_id|>", "<|end_of_text|>", "<|endoftext|>"}) {
    if (special_ids.contains(token)) ids.push_back(special_ids.at(token));
  }
  return ids;
}

// The turns as the template writes them.
std::vector<Message> ChatTemplate::Arrange(std::span<const Message> messages) const {
  INFINI_CHECK(!messages.empty(), "the conversation has no messages");
  std::vector<Message> turns(messages.begin(), messages.end());
  for (Message& turn : turns) {
    INFINI_CHECK(turn.role == "system" || turn.role == "user" || turn.role == "assistant",
                 "the role \"{}\" is not supported; use system, user or assistant", turn.role);
    if (IsLlama(style_.layout)) turn.content = std::string(StripWhitespace(turn.content));
  }
  const bool dated = style_.layout == Layout::kLlama31 || style_.layout == Layout::kLlama32;
  if (turns[0].role != "system" && (dated || !style_.default_system.empty())) {
    turns.insert(turns.begin(), {.role = "system", .content = std::string(style_.default_system)});
  }
  if (dated)
    turns[0].content.insert(0,
                            fmt::format("Cutting Knowledge Date: December 2023\nToday Date: {}\n\n", date_));
  if (style_.layout == Layout::kQwen3) WriteThinkBlocks(turns);
  return turns;
}

void ChatTemplate::AppendTurn(Example& chat, const Message& message) const {
  AppendOpenTurn(chat, message);
  chat.Append(EndOfTurnId(), message.supervised());
  if (!IsLlama(style_.layout)) chat.Append(tokenizer_->Encode("\n"), false);
}

void ChatTemplate::AppendOpenTurn(Example& chat, const Message& message) const {
  std::string header_end;
  if (IsLlama(style_.layout)) {
    chat.Append(SpecialId("<|start_header_id|>"), false);
    chat.Append(tokenizer_->Encode(message.role), false);
    chat.Append(SpecialId("<|end_header_id|>"), false);
    header_end = "\n\n";
  } else {
    chat.Append(SpecialId("<|im_start|>"), false);
    header_end = message.role + "\n";
  }
  // The header's newline can merge with the content, so the two are encoded together and told apart by
  // length.
  size_t length = 0;
  for (const int64_t id : tokenizer_->Encode(header_end + message.content)) {
    length += tokenizer_->vocabulary().tokens[id].size();
    chat.Append(id, message.supervised() && length > header_end.size());
  }
}

int64_t ChatTemplate::SpecialId(const std::string& token) const {
  const auto& special_ids = tokenizer_->vocabulary().special_ids;
  INFINI_CHECK(special_ids.contains(token),
               "the chat template needs the special token {}, which the tokenizer lacks", token);
  return special_ids.at(token);
}

int64_t ChatTemplate::EndOfTurnId() const {
  return SpecialId(IsLlama(style_.layout) ? "<|eot_id|>" : "<|im_end|>");
}

}  // namespace infini_train::data
