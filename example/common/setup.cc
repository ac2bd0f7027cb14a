#include "example/common/setup.h"

#include "example/common/flags.h"
#include "example/common/ranks.h"

namespace infini_train::example {

bool TrainsInFloat8() { return FLAGS_dtype == "float8" && FLAGS_num_iteration > 0; }

DType ChooseDType(Device device) {
  const DeviceInfo info = Describe(device);
  INFINI_CHECK(
      !TrainsInFloat8() || info.fast_float8,
      "--dtype float8 needs a GPU of compute capability 8.9 or later (Ada, Hopper, Blackwell), which the {} "
      "is not; use bfloat16",
      info.name);
  if (FLAGS_dtype == "auto" || FLAGS_dtype == "float8")
    return info.fast_bfloat16 ? DType::kBFloat16 : DType::kFloat32;
  INFINI_CHECK(FLAGS_dtype == "float32" || FLAGS_dtype == "bfloat16" || FLAGS_dtype == "float16",
               "--dtype must be auto, float32, bfloat16, float16 or float8, not '{}'", FLAGS_dtype);
  return ParseDType(FLAGS_dtype);
}

Datasets OpenDatasets(const data::Tokenizer* tokenizer, const models::TransformerConfig& config,
                      const std::string& chat_date) {
  const data::DatasetOptions options{FLAGS_sequence_length, config.vocab_size, chat_date};
  const auto open = [&](const std::string& text,
                        const std::string& token_files) -> std::shared_ptr<const data::Dataset> {
    if (text.empty() && token_files.empty()) return nullptr;
    INFINI_CHECK(FLAGS_sequence_length <= config.max_length,
                 "--sequence_length {} is more than the model's context of {}", FLAGS_sequence_length,
                 config.max_length);
    if (text.empty()) return data::OpenTokenFiles(token_files, options);
    return data::OpenText(text, tokenizer != nullptr ? *tokenizer : *data::ByteTokenizer(), options);
  };
  return {open(FLAGS_input, FLAGS_input_bin), open(FLAGS_input_val, FLAGS_input_val_bin)};
}

optim::OptimizerOptions ChooseOptimizerOptions(DType dtype) {
  return {.learning_rate = FLAGS_learning_rate,
          .beta1 = FLAGS_beta1,
          .beta2 = FLAGS_beta2,
          .weight_decay = FLAGS_weight_decay,
          .max_grad_norm = FLAGS_grad_clip,
          .dynamic_loss_scale = dtype == DType::kFloat16,
          .float8 = TrainsInFloat8()};
}

train::TrainerOptions ChooseTrainerOptions(DType dtype, int data_parallel_ranks,
                                           std::shared_ptr<const data::Dataset> validation_data) {
  train::TrainerOptions options{.last_step = FLAGS_num_iteration,
                                .batch_size = FLAGS_batch_size,
                                .accumulation = MicroBatches(data_parallel_ranks),
                                .dtype = dtype,
                                .schedule = {optim::ParseScheduleKind(FLAGS_lr_schedule),
                                             FLAGS_warmup_iterations, FLAGS_final_lr_fraction},
                                .overfit_single_batch = FLAGS_overfit_single_batch,
                                .validate_every = FLAGS_val_loss_every,
                                .cuda_graph = FLAGS_cuda_graph,
                                .profile = FLAGS_profile};
  if (validation_data)
    options.validation = {std::move(validation_data), FLAGS_batch_size, FLAGS_val_max_steps};
  return options;
}

}  // namespace infini_train::example
