#include "infini_train/data/chat_template.h"

#include <algorithm>

#include "test/data/support.h"
#include "test/support/errors.h"

namespace infini_train::data {
namespace {

std::string PromptText(ChatStyle style, const std::vector<Message>& messages) {
  const ReadableTokenizer tokenizer({.chat_style = style});
  return tokenizer.Decode(ChatTemplate(tokenizer, "01 Feb 2030").EncodePrompt(messages));
}

std::string SupervisedText(ChatStyle style, const std::vector<Message>& messages) {
  const ReadableTokenizer tokenizer({.chat_style = style});
  const Example chat = ChatTemplate(tokenizer).Encode(messages);
  Ids ids;
  for (size_t i = 0; i < chat.ids.size(); ++i) {
    if (chat.supervised[i]) ids.push_back(chat.ids[i]);
  }
  return tokenizer.Decode(ids);
}

TEST(ChatTemplate, AChatMlPromptHasTheDefaultSystemMessageUnlessItBringsOne) {
  const ChatStyle style{ChatStyle::Layout::kChatMl, "Be kind"};
  const std::string rest = "<|im_end|>\n<|im_start|>user\n Hi<|im_end|>\n<|im_start|>assistant\n";
  EXPECT_EQ(PromptText(style, {{"user", " Hi"}}), "<|im_start|>system\nBe kind" + rest);
  EXPECT_EQ(PromptText(style, {{"system", "Be brief"}, {"user", " Hi"}}),
            "<|im_start|>system\nBe brief" + rest);
}

TEST(ChatTemplate, ALlamaPromptIsTrimmedAndDated) {
  EXPECT_EQ(PromptText({ChatStyle::Layout::kLlama32}, {{"user", "\u3000Hi\n"}}),
            "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\n"
            "Cutting Knowledge Date: December 2023\nToday Date: 01 Feb 2030\n\n<|eot_id|>"
            "<|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\n");
}

TEST(ChatTemplate, AChatHasOneBosEvenIfAMessageSpellsAnother) {
  const ReadableTokenizer tokenizer(
      {.prompt_prefix = {ReadableTokenizer::kBos}, .chat_style = ChatStyle{ChatStyle::Layout::kLlama3}});
  const std::vector<Message> chat = {{"user", "<|begin_of_text|>"}, {"assistant", "A"}, {"user", "R"}};
  for (const Ids& ids :
       {ChatTemplate(tokenizer).EncodePrompt(chat), ChatTemplate(tokenizer).Encode(chat).ids}) {
    EXPECT_EQ(ids[0], ReadableTokenizer::kBos);
    EXPECT_EQ(std::ranges::count(ids, ReadableTokenizer::kBos), 1);
  }
}

TEST(ChatTemplate, OnlyAnswersAndTheirEndsAreSupervised) {
  const std::vector<Message> chat = {
      {"user", "Q"}, {"assistant", "<think>x</think>A"}, {"user", "R"}, {"assistant", "B"}};
  EXPECT_EQ(SupervisedText({ChatStyle::Layout::kLlama31}, chat), "<think>x</think>A<|eot_id|>B<|eot_id|>");
  EXPECT_EQ(SupervisedText({ChatStyle::Layout::kQwen3}, chat),
            "A<|im_end|><think>\n\n</think>\n\nB<|im_end|>");
}

TEST(ChatTemplate, APromptHasNoThinkBlockUnlessTheTemplateOpensOne) {
  EXPECT_EQ(PromptText({ChatStyle::Layout::kQwen3, "", "<think>\n"}, {{"user", "Q"}}),
            "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n<think>\n");
}

TEST(ChatTemplate, AnAnswerStopsAtTheEndOfItsTurnOrOfTheText) {
  const ReadableTokenizer tokenizer({.chat_style = ChatStyle{ChatStyle::Layout::kChatMl}});
  EXPECT_EQ(tokenizer.Decode(ChatTemplate(tokenizer).stop_ids()), "<|im_end|><|endoftext|>");
}

TEST(ChatTemplate, RefusesWhatItDoesNotKnow) {
  EXPECT_ERROR(PromptText(RecognizeChatTemplate("{{ '<|im_start|>' }}"), {{"user", "Hi"}}),
               "unknown or modified");
  EXPECT_ERROR(ChatTemplate(*ByteTokenizer()).stop_ids(), "the tokenizer has none");
  EXPECT_ERROR(PromptText({ChatStyle::Layout::kChatMl}, {{"tool", "42"}}),
               "the role \"tool\" is not supported");
}

}  // namespace
}  // namespace infini_train::data
