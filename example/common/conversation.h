#pragma once

#include <string>
#include <vector>

#include "infini_train/data/chat_template.h"
#include "infini_train/generate/generate.h"

namespace infini_train::example {

// --system_prompt, if there is one, and then the user's message.
std::vector<data::Message> OpeningMessages(const std::string& text);

// Answers each line of standard input on standard output, until the input ends. When the conversation
// outgrows the model's context, it forgets its oldest exchanges.
void Converse(const models::LanguageModel& model, const data::Tokenizer& tokenizer,
              const generate::GenerateOptions& options);

}  // namespace infini_train::example
