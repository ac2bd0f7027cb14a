#include "example/common/conversation.h"

#include <iostream>

#include <glog/logging.h>
#include <unistd.h>

#include "example/common/generation_flags.h"
#include "infini_train/data/stream_decoder.h"
#include "infini_train/data/text_file.h"
#include "infini_train/data/utf8.h"

namespace infini_train::example {
namespace {

class Conversation {
 public:
  Conversation(const models::LanguageModel& model, const data::Tokenizer& tokenizer,
               generate::GenerateOptions options)
      : model_(model), tokenizer_(tokenizer), chat_(tokenizer), options_(std::move(options)) {}

  // A message that fails leaves the conversation as it was.
  void Answer(const std::string& text) {
    std::vector<data::Message> messages = messages_;
    if (messages.empty()) {
      messages = OpeningMessages(text);
    } else {
      messages.push_back({.role = "user", .content = text});
    }
    const generate::Ids prompt = EncodeLatest(messages);
    generate::CheckPrompt(prompt, model_.max_length());

    data::StreamDecoder decoder(tokenizer_);
    std::string answer;
    const auto show = [&](const std::string& piece) {
      answer += piece;
      std::cout << piece << std::flush;
    };
    options_.key = options_.key.Fold("turn");
    generate::GenerateOptions options = options_;
    options.max_new_tokens = std::min(options.max_new_tokens, model_.max_length() + 1 - std::ssize(prompt));
    options.on_token = [&](int64_t /*prompt*/, int64_t id) { show(decoder.Push(id)); };
    generate::Generate(model_, prompt, options);
    show(decoder.Finish());
    std::cout << '\n' << std::flush;
    messages.push_back({.role = "assistant", .content = answer});
    messages_ = std::move(messages);
  }

 private:
  // Drops the oldest exchanges until the answer has room.
  generate::Ids EncodeLatest(std::vector<data::Message>& messages) const {
    const int64_t longest = model_.max_length() - std::min(options_.max_new_tokens, model_.max_length() / 2);
    const int64_t first = messages[0].role == "system" ? 1 : 0;
    generate::Ids prompt = chat_.EncodePrompt(messages);
    const size_t before = messages.size();
    while (std::ssize(prompt) > longest && std::ssize(messages) > first + 1) {
      messages.erase(messages.begin() + first, messages.begin() + first + 2);
      prompt = chat_.EncodePrompt(messages);
    }
    if (messages.size() < before && std::ssize(prompt) <= model_.max_length())
      LOG(INFO) << fmt::format("the context is full, so the oldest {} messages are forgotten",
                               before - messages.size());
    return prompt;
  }

  const models::LanguageModel& model_;
  const data::Tokenizer& tokenizer_;
  data::ChatTemplate chat_;
  generate::GenerateOptions options_;
  std::vector<data::Message> messages_;
};

}  // namespace

std::vector<data::Message> OpeningMessages(const std::string& text) {
  std::vector<data::Message> messages;
  if (!FLAGS_system_prompt.empty()) messages.push_back({.role = "system", .content = FLAGS_system_prompt});
  messages.push_back({.role = "user", .content = text});
  return messages;
}

void Converse(const models::LanguageModel& model, const data::Tokenizer& tokenizer,
              const generate::GenerateOptions& options) {
  const bool is_terminal = isatty(STDIN_FILENO) != 0;
  if (is_terminal) LOG(INFO) << "type a message on each line; Ctrl-D ends the conversation";
  Conversation conversation(model, tokenizer, options);
  while (true) {
    if (is_terminal) std::cerr << "\n> ";
    std::string line;
    if (!std::getline(std::cin, line)) break;
    if (line.starts_with(data::kByteOrderMark)) line.erase(0, data::kByteOrderMark.size());
    if (line.ends_with('\r')) line.pop_back();
    try {
      data::CheckUtf8(line);
      if (!data::StripWhitespace(line).empty()) conversation.Answer(line);
    } catch (const Error& error) {
      if (!is_terminal) throw;
      std::cerr << "error: " << error.what() << '\n';  // A person can try again.
    }
  }
  if (is_terminal) std::cerr << '\n';
}

}  // namespace infini_train::example
