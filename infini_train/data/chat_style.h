#pragma once

#include <string_view>

namespace infini_train::data {

// What a chat template does with a conversation that uses no tools.
struct ChatStyle {
  enum class Layout {
    kUnknown,
    kChatMl,   // <|im_start|>role\ncontent<|im_end|>\n
    kQwen3,    // ChatML, with a <think> block in the answer to the last question only.
    kLlama3,   // <|start_header_id|>role<|end_header_id|>\n\ncontent<|eot_id|>, after one BOS.
    kLlama31,  // LLaMA 3, with a system turn that gives a fixed date.
    kLlama32,  // LLaMA 3, with a system turn that gives today's date.
  };

  Layout layout = Layout::kUnknown;
  std::string_view default_system;  // Opens a conversation that has no system message.
  std::string_view answer_opening;  // Follows the header in a prompt.
};

// Knows the templates that the models' makers published, by checksum. Jinja is never interpreted, so any
// other template, however similar, is kUnknown.
ChatStyle RecognizeChatTemplate(std::string_view source);

}  // namespace infini_train::data
