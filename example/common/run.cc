#include "example/common/run.h"

#include <iostream>

#include <glog/logging.h>

#include "example/common/flags.h"
#include "example/common/model_setup.h"
#include "example/common/sample_printer.h"
#include "example/common/setup.h"
#include "infini_train/autograd/mode.h"
#include "tools/common/program.h"

namespace infini_train::example {
namespace {

void Run(const Program& program) {
  // Every input is opened and checked before the first large allocation, so that mistakes fail fast.
  CheckFlags();
  const Device device = Device::Parse(FLAGS_device);
  const DType dtype = ChooseDType(device);
  const models::ModelSource source = OpenModel(program.family);
  const auto tokenizer = OpenTokenizer(source);
  const models::TransformerConfig config = ChooseConfig(source, tokenizer.get());
  const auto training_data = OpenDataset(FLAGS_input, FLAGS_input_bin, tokenizer.get(), config);
  const auto validation_data = OpenDataset(FLAGS_input_val, FLAGS_input_val_bin, tokenizer.get(), config);
  const train::TrainerOptions options = ChooseTrainerOptions(dtype, validation_data);
  std::optional<SamplePrinter> samples;
  if (WantsSamples()) samples.emplace(source, config, tokenizer);
  // Without training, standard output is kept for the generated text.
  train::Reporter reporter(FLAGS_num_iteration == 0 && samples ? std::cerr : std::cout, FLAGS_metrics_file);

  const auto model = BuildModel(source, config, device, dtype);
  std::unique_ptr<optim::Optimizer> optimizer;
  if (FLAGS_num_iteration > 0)
    optimizer = optim::MakeOptimizer(FLAGS_optimizer, model->Parameters(), ChooseOptimizerOptions(dtype));

  LOG(INFO) << "model: " << DescribeModel(*model, source);
  LOG(INFO) << fmt::format("device: {} ({}), {}", device, Describe(device).name, dtype);
  if (!tokenizer && !(FLAGS_input + FLAGS_input_val).empty())
    LOG(INFO) << "tokenizer: none given, so an id for each byte";
  if (training_data) LOG(INFO) << "training data: " << training_data->summary();
  if (validation_data) LOG(INFO) << "validation data: " << validation_data->summary();

  if (optimizer) {
    train::Trainer trainer(*model, *optimizer, data::Loader(training_data, {FLAGS_shuffle, FLAGS_seed}),
                           options);
    trainer.Run(reporter, [&](const train::StepReport& report) {
      const bool is_due = FLAGS_sample_every > 0 && report.step % FLAGS_sample_every == 0;
      if (samples && is_due && report.step < report.last_step) samples->Print(*model, dtype, report.step);
      return true;
    });
  } else if (options.validation) {
    const Autocast autocast(dtype);
    reporter.ReportValidation(0, train::Evaluate(*model, *options.validation));
  }
  WriteOutputs(*model, source);
  if (samples) samples->Print(*model, dtype, FLAGS_num_iteration);
}

}  // namespace

int Main(int argc, char** argv, const Program& program) {
  gflags::SetCommandLineOptionWithMode("model", program.default_model, gflags::SET_FLAGS_DEFAULT);
  const std::string usage = fmt::format("{} --model NAME_OR_FOLDER --input FILE [flags]", program.name);
  return RunProgram(argc, argv, usage, "example/common/", [&] {
    try {
      Run(program);
    } catch (const OutOfMemory& error) {
      Fail(
          "{}. To need less, lower --batch_size (--total_batch_size keeps the step the same) or "
          "--sequence_length, or use --recompute full or --lora_rank",
          error.what());
    }
  });
}

}  // namespace infini_train::example
