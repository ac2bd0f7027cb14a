#include "infini_train/data/chat_style.h"

#include <string>
#include <utility>

#include "infini_train/data/checksum.h"
#include "infini_train/data/text_file.h"

namespace infini_train::data {

ChatStyle RecognizeChatTemplate(std::string_view source) {
  using enum ChatStyle::Layout;
  constexpr std::string_view kSmolLm2System =
      "You are a helpful AI assistant named SmolLM, trained by Hugging Face";
  constexpr std::string_view kQwen25System =
      "You are Qwen, created by Alibaba Cloud. You are a helpful assistant.";
  constexpr std::pair<uint32_t, ChatStyle> kPublished[] = {
      {0x9de0a238, {kLlama3}},                                  // LLaMA 3
      {0x138bbca5, {kLlama31}},                                 // LLaMA 3.1
      {0xc85933d0, {kLlama32}},                                 // LLaMA 3.2
      {0xbccc7195, {kChatMl, kSmolLm2System}},                  // SmolLM2
      {0x4f7179e5, {kChatMl, "You are a helpful assistant."}},  // Qwen2 Instruct
      {0x9f66baca, {kChatMl, "You are a helpful assistant"}},   // Qwen2
      {0xec332e36, {kChatMl, kQwen25System}},                   // Qwen2.5 Instruct
      {0x62726052, {kChatMl, kQwen25System}},                   // Qwen2.5 Instruct, first release
      {0xf7e5e05f, {kChatMl, "You are a helpful assistant."}},  // Qwen2.5
      {0x2819f267, {kQwen3}},                                   // Qwen3
      {0xf44b0207, {kQwen3}},                                   // Qwen3, first release
      {0x40e97656, {kChatMl}},                                  // Qwen3 Instruct 2507
      {0xb670607a, {kQwen3}},                                   // Qwen3 Instruct 2507, first release
      {0xf7baf5d2, {kQwen3, "", "<think>\n"}},                  // Qwen3 Thinking 2507
  };

  if (source.starts_with(kByteOrderMark)) source.remove_prefix(kByteOrderMark.size());
  // Jinja itself ignores the kind of line ending, and a last newline.
  std::string text(source);
  std::erase(text, '\r');
  if (text.ends_with('\n')) text.pop_back();
  const uint32_t checksum = Checksum(text);
  for (const auto& [published, style] : kPublished) {
    if (checksum == published) return style;
  }
  return {};
}

}  // namespace infini_train::data
