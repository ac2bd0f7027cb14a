#include "example/common/inference.h"

#include <cmath>

#include <glog/logging.h>

#include "example/common/generation_flags.h"
#include "infini_train/autograd/mode.h"
#include "infini_train/data/prompts.h"
#include "infini_train/nn/int8.h"

namespace infini_train::example {

void StoreForInference(const nn::Module& model, DType dtype) {
  if (!OnlyInfers()) return;
  // Products would round these anyway. Embeddings stay as they are, so the results are those of training.
  for (const auto& [name, layer] : model.Descendants()) {
    if (dynamic_cast<const nn::Linear*>(layer.get()) == nullptr) continue;
    const nn::Parameter weight = layer->Parameters()[0];
    weight.MoveTo(dtype, weight.value.device());
  }
}

void QuantizeIfAsked(nn::Module& model) {
  if (FLAGS_quantize != "int8") return;
  nn::QuantizeToInt8(model);
  LOG(INFO) << "rounded the linear layers' weights to int8";
}

void CheckVocabulary(const generate::Ids& ids, const models::TransformerConfig& config) {
  for (const int64_t id : ids) {
    INFINI_CHECK(id < config.vocab_size, "the text has id {}, outside the model's vocabulary of {}", id,
                 config.vocab_size);
  }
}

void ReportPerplexity(double loss, train::Reporter& reporter) {
  reporter.ReportText(fmt::format("perplexity {:.4f}\n", std::exp(loss)));
}

Examiner::Examiner(const data::Tokenizer* tokenizer, const models::TransformerConfig& config) {
  if (FLAGS_input_choices.empty()) return;
  const auto bytes = data::ByteTokenizer();
  // As bytes, the text would get a score that means nothing.
  INFINI_CHECK(tokenizer != nullptr || config.vocab_size <= 2 * bytes->vocab_size(),
               "--input_choices needs the model's --tokenizer");
  if (tokenizer == nullptr) tokenizer = bytes.get();
  data::ReadQuestions(FLAGS_input_choices, [&](const data::Question& question) {
    generate::Choices choices{.context = tokenizer->EncodePrompt(question.context),
                              .answer = question.answer};
    CheckVocabulary(choices.context, config);
    for (const std::string& ending : question.endings)
      CheckVocabulary(choices.endings.emplace_back(tokenizer->Encode(" " + ending)), config);
    choices.Check(config.max_length);
    questions_.push_back(std::move(choices));
  });
}

void Examiner::Report(const models::LanguageModel& model, DType dtype, int64_t step,
                      train::Reporter& reporter) const {
  if (questions_.empty()) return;
  const Autocast autocast(dtype);
  const auto [by_total, by_mean] = generate::ScoreChoices(model, questions_);
  reporter.ReportText(fmt::format("accuracy {:.4f} | length-normalized {:.4f} | {} questions\n", by_total,
                                  by_mean, questions_.size()));
  reporter.AppendMetrics(
      fmt::format(R"({{"step": {}, "accuracy": {}, "accuracy_norm": {}}})", step, by_total, by_mean));
}

}  // namespace infini_train::example
