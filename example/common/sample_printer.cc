#include "example/common/sample_printer.h"

#include <algorithm>
#include <iostream>

#include "example/common/flags.h"
#include "example/common/generation_flags.h"
#include "infini_train/autograd/mode.h"
#include "infini_train/data/chat_template.h"
#include "infini_train/data/stream_decoder.h"

namespace infini_train::example {

SamplePrinter::SamplePrinter(const Origin& origin, const models::TransformerConfig& config,
                             std::shared_ptr<const data::Tokenizer> tokenizer)
    : tokenizer_(std::move(tokenizer)),
      options_{.max_new_tokens = FLAGS_text_length,
               .sampler = {FLAGS_temperature, FLAGS_top_k},
               .stop_ids = origin.source.eos_ids()} {
  options_.sampler.Check();
  const auto bytes = data::ByteTokenizer();
  if (!tokenizer_ && (!origin.LearnsFromTokenFiles() || config.vocab_size <= bytes->vocab_size()))
    tokenizer_ = bytes;
  INFINI_CHECK(tokenizer_ || FLAGS_prompt.empty(),
               "--prompt needs the --tokenizer that made the token files");
  if (tokenizer_ && tokenizer_->eos_id()) options_.stop_ids.push_back(*tokenizer_->eos_id());

  if (FLAGS_chat) {
    const data::ChatTemplate chat(*tokenizer_);
    const data::Message message{.role = "user", .content = FLAGS_prompt};
    prompt_ = chat.EncodePrompt({&message, 1});
    for (int64_t id : chat.stop_ids()) options_.stop_ids.push_back(id);
  } else if (!FLAGS_prompt.empty()) {
    prompt_ = tokenizer_->EncodePrompt(FLAGS_prompt);
  } else {
    // What comes before a document in training: its BOS, or the end of the one before.
    const int64_t end_of_text = options_.stop_ids.empty() ? config.vocab_size - 1 : options_.stop_ids.back();
    prompt_ = {std::min(tokenizer_ ? tokenizer_->bos_id().value_or(end_of_text) : end_of_text,
                        config.vocab_size - 1)};
  }
  generate::CheckPrompt(prompt_, config.max_length);
  const int64_t largest = *std::max_element(prompt_.begin(), prompt_.end());
  INFINI_CHECK(largest < config.vocab_size, "the prompt has id {}, outside the model's vocabulary of {}",
               largest, config.vocab_size);

  if (const int64_t length = origin.LearnedLength(); length > 0) options_.window = length;
}

void SamplePrinter::Print(const models::LanguageModel& model, DType dtype, int64_t step) const {
  if (step > 0)
    std::cout << fmt::format("sample after step {}:\n{}{}", step, FLAGS_prompt, FLAGS_chat ? "\n" : "");
  std::optional<data::StreamDecoder> decoder;
  if (tokenizer_) decoder.emplace(*tokenizer_);

  generate::GenerateOptions options = options_;
  options.key = RandomKey(FLAGS_seed).Fold("sample").Fold(step);
  options.on_token = [&](int64_t id) {
    std::cout << (decoder ? decoder->Push(id) : fmt::format("{} ", id)) << std::flush;
  };
  const Autocast autocast(dtype);
  generate::Generate(model, prompt_, options);
  std::cout << (decoder ? decoder->Finish() : "") << '\n' << std::flush;
}

}  // namespace infini_train::example
