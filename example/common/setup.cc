#include "example/common/setup.h"

#include <filesystem>

#include "example/common/flags.h"
#include "example/common/sample_printer.h"

namespace infini_train::example {

DType ChooseDType(Device device) {
  if (FLAGS_dtype == "auto") return Describe(device).fast_bfloat16 ? DType::kBFloat16 : DType::kFloat32;
  INFINI_CHECK(FLAGS_dtype == "float32" || FLAGS_dtype == "bfloat16" || FLAGS_dtype == "float16",
               "--dtype must be auto, float32, bfloat16 or float16, not '{}'", FLAGS_dtype);
  return ParseDType(FLAGS_dtype);
}

models::ModelSource OpenModel(std::string_view family) {
  if (FLAGS_llmc_filepath.empty()) return models::FindModel(FLAGS_model, family);
  // Commands often name the preset beside the file, which is harmless. Two sets of weights are not.
  INFINI_CHECK(!IsGiven("model") || models::FindPreset(FLAGS_model),
               "give --model or --llmc_filepath, not both");
  return models::OpenLlmcModel(FLAGS_llmc_filepath);
}

std::shared_ptr<const data::Tokenizer> OpenTokenizer(const models::ModelSource& source) {
  if (!FLAGS_tokenizer.empty()) return data::LoadTokenizer(FLAGS_tokenizer);
  if (!FLAGS_tokenizer_bin.empty()) return data::LoadLlmcTokenizer(FLAGS_tokenizer_bin);
  if (!source.folder() || (FLAGS_input.empty() && FLAGS_input_val.empty() && !WantsSamples())) return nullptr;
  // Any sign of a tokenizer rules out bytes, which would train on the wrong ids without a word.
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json"}) {
    if (std::filesystem::exists(*source.folder() / name)) return data::LoadTokenizer(*source.folder());
  }
  return nullptr;
}

models::TransformerConfig ChooseConfig(const models::ModelSource& source, const data::Tokenizer* tokenizer) {
  models::TransformerConfig config = source.config();
  if (FLAGS_model == "tiny" && !source.has_weights() && tokenizer != nullptr)
    config.vocab_size = tokenizer->vocab_size();
  return config;
}

std::shared_ptr<const data::Dataset> OpenDataset(const std::string& text, const std::string& token_files,
                                                 const data::Tokenizer* tokenizer,
                                                 const models::TransformerConfig& config) {
  if (text.empty() && token_files.empty()) return nullptr;
  INFINI_CHECK(FLAGS_sequence_length <= config.max_length,
               "--sequence_length {} is more than the model's context of {}", FLAGS_sequence_length,
               config.max_length);
  const data::DatasetOptions options{.sequence_length = FLAGS_sequence_length,
                                     .vocab_size = config.vocab_size};
  if (text.empty()) return data::OpenTokenFiles(token_files, options);
  return data::OpenText(text, tokenizer != nullptr ? *tokenizer : *data::ByteTokenizer(), options);
}

optim::OptimizerOptions ChooseOptimizerOptions(DType dtype) {
  return {.learning_rate = FLAGS_learning_rate,
          .beta1 = FLAGS_beta1,
          .beta2 = FLAGS_beta2,
          .weight_decay = FLAGS_weight_decay,
          .max_grad_norm = FLAGS_grad_clip,
          .dynamic_loss_scale = dtype == DType::kFloat16};
}

train::TrainerOptions ChooseTrainerOptions(DType dtype,
                                           std::shared_ptr<const data::Dataset> validation_data) {
  train::TrainerOptions options{
      .last_step = FLAGS_num_iteration,
      .batch_size = FLAGS_batch_size,
      .accumulation = FLAGS_total_batch_size / FLAGS_batch_size / FLAGS_sequence_length,
      .dtype = dtype,
      .schedule = {optim::ParseScheduleKind(FLAGS_lr_schedule), FLAGS_warmup_iterations,
                   FLAGS_final_lr_fraction},
      .overfit_single_batch = FLAGS_overfit_single_batch,
      .validate_every = FLAGS_val_loss_every};
  if (validation_data)
    options.validation = {std::move(validation_data), FLAGS_batch_size, FLAGS_val_max_steps};
  return options;
}

}  // namespace infini_train::example
