#include "example/common/sample_printer.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <iostream>
#include <sstream>

#include <glog/logging.h>
#include <nlohmann/json.hpp>

#include "example/common/conversation.h"
#include "example/common/flags.h"
#include "example/common/generation_flags.h"
#include "example/common/inference.h"
#include "example/common/ranks.h"
#include "infini_train/autograd/mode.h"
#include "infini_train/data/stream_decoder.h"
#include "tools/common/program.h"

namespace infini_train::example {
namespace {

generate::Ids ExtraStopIds(int64_t vocab_size) {
  generate::Ids ids;
  std::istringstream list(FLAGS_stop_ids);
  for (std::string item; std::getline(list >> std::ws, item, ',');) {
    int64_t id = -1;
    const char* end = item.data() + item.size();
    INFINI_CHECK(std::from_chars(item.data(), end, id).ptr == end && id >= 0 && id < vocab_size,
                 "--stop_ids takes token ids from 0 to {}, not '{}'", vocab_size - 1, item);
    ids.push_back(id);
  }
  return ids;
}

generate::GenerateOptions ChooseGenerateOptions(const Origin& origin) {
  constexpr int64_t kAnswerLength = 1024;
  generate::GenerateOptions options{
      .max_new_tokens = WantsConversation() && !IsGiven("text_length") ? kAnswerLength : FLAGS_text_length,
      .sampler = {static_cast<float>(FLAGS_temperature), FLAGS_top_k, static_cast<float>(FLAGS_top_p),
                  static_cast<float>(FLAGS_repetition_penalty)},
      .stop_ids = origin.source.eos_ids(),
      .beams = {FLAGS_num_beams, FLAGS_length_penalty},
      .cuda_graph = FLAGS_cuda_graph};
  if (IsGiven("batch_size")) options.batch_size = FLAGS_batch_size;
  if (const int64_t length = origin.LearnedLength(); length > 0) options.window = length;
  options.Check();
  return options;
}

std::string Heading(const data::Prompt& prompt) { return prompt.text + (FLAGS_chat ? "\n" : ""); }

}  // namespace

SamplePrinter::SamplePrinter(const Origin& origin, const models::TransformerConfig& config,
                             std::shared_ptr<const data::Tokenizer> tokenizer)
    : tokenizer_(std::move(tokenizer)), options_(ChooseGenerateOptions(origin)) {
  const auto bytes = data::ByteTokenizer();
  if (!tokenizer_ && (!origin.LearnsFromTokenFiles() || config.vocab_size <= bytes->vocab_size()))
    tokenizer_ = bytes;
  INFINI_CHECK(tokenizer_ || ((FLAGS_prompt + FLAGS_prompt_file).empty() && !FLAGS_chat),
               "a prompt needs the --tokenizer that made the token files");
  generate::Ids& stop_ids = options_.stop_ids;
  if (tokenizer_ && tokenizer_->eos_id()) stop_ids.push_back(*tokenizer_->eos_id());
  if (FLAGS_chat) std::ranges::copy(data::ChatTemplate(*tokenizer_).stop_ids(), std::back_inserter(stop_ids));

  const auto add = [&](const data::Prompt& prompt) {
    prompts_.push_back(prompt);
    encoded_.push_back(Encode(prompt.text, config));
    generate::CheckPrompt(encoded_.back(), config.max_length);
    CheckVocabulary(encoded_.back(), config);
  };
  if (FLAGS_prompt_file.empty()) {
    add({FLAGS_prompt});
  } else {
    data::ReadPrompts(FLAGS_prompt_file, add);
  }
  std::ranges::copy(ExtraStopIds(config.vocab_size), std::back_inserter(stop_ids));
}

generate::Ids SamplePrinter::Encode(const std::string& prompt,
                                    const models::TransformerConfig& config) const {
  if (FLAGS_chat) return data::ChatTemplate(*tokenizer_).EncodePrompt(OpeningMessages(prompt));
  if (!prompt.empty()) return tokenizer_->EncodePrompt(prompt);
  // What comes before a document in training: its BOS, or the end of the one before.
  const int64_t end_of_text = options_.stop_ids.empty() ? config.vocab_size - 1 : options_.stop_ids.back();
  return {
      std::min(tokenizer_ ? tokenizer_->bos_id().value_or(end_of_text) : end_of_text, config.vocab_size - 1)};
}

void SamplePrinter::Print(const models::LanguageModel& model, DType dtype, int64_t step) const {
  generate::GenerateOptions options = options_;
  options.key = RandomKey(FLAGS_seed).Fold("sample").Fold(step);
  const Autocast autocast(dtype);
  if (WantsConversation()) return Converse(model, *tokenizer_, options);
  if (!IsFirstRank()) {
    generate::GenerateAll(model, encoded_,
                          options);  // It has a share of the model, and draws the same tokens.
    return;
  }

  if (step > 0) std::cout << fmt::format("sample after step {}:\n", step);
  const auto start = std::chrono::steady_clock::now();
  const auto texts =
      FLAGS_prompt_file.empty() ? Stream(model, options, step > 0) : PrintInTurn(model, options, step > 0);
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  size_t count = 0;
  for (const generate::Ids& text : texts) count += text.size();
  if (step == 0)
    LOG(INFO) << fmt::format("generated {} tokens in {:.2f} s, {:.1f} tok/s", count, seconds.count(),
                             count / seconds.count());
}

std::vector<generate::Ids> SamplePrinter::Stream(const models::LanguageModel& model,
                                                 generate::GenerateOptions options,
                                                 bool repeats_prompt) const {
  if (repeats_prompt) std::cout << Heading(prompts_[0]);
  std::optional<data::StreamDecoder> decoder;
  if (tokenizer_) decoder.emplace(*tokenizer_);
  options.on_token = [&](int64_t /*prompt*/, int64_t id) {
    std::cout << (decoder ? decoder->Push(id) : fmt::format("{} ", id)) << std::flush;
  };
  auto texts = generate::GenerateAll(model, encoded_, options);
  std::cout << (decoder ? decoder->Finish() : "") << '\n' << std::flush;
  return texts;
}

std::vector<generate::Ids> SamplePrinter::PrintInTurn(const models::LanguageModel& model,
                                                      generate::GenerateOptions options,
                                                      bool repeats_prompts) const {
  options.on_text = [&](int64_t index, const generate::Ids& ids) {
    data::StreamDecoder decoder(*tokenizer_);
    std::string text;
    for (const int64_t id : ids) text += decoder.Push(id);
    text += decoder.Finish();
    if (const data::Prompt& prompt = prompts_[index]; !prompt.row.empty()) {
      auto row = nlohmann::json::parse(prompt.row);
      row["continuation"] = text;
      row["continuation_ids"] = ids;
      text = row.dump();
    } else if (repeats_prompts) {
      text.insert(0, Heading(prompt));
    }
    std::cout << text << '\n' << std::flush;
    if (FLAGS_num_iteration == 0) CheckStandardOutput();  // The texts are all that this run is for.
  };
  return generate::GenerateAll(model, encoded_, options);
}

}  // namespace infini_train::example
