#include "example/common/run.h"

#include <iostream>
#include <optional>

#include <glog/logging.h>

#include "example/common/flags.h"
#include "example/common/generation_flags.h"
#include "example/common/hidden_matrices.h"
#include "example/common/inference.h"
#include "example/common/model_setup.h"
#include "example/common/origin.h"
#include "example/common/resumption.h"
#include "example/common/sample_printer.h"
#include "example/common/saver.h"
#include "example/common/setup.h"
#include "example/common/stop_signals.h"
#include "infini_train/autograd/mode.h"
#include "tools/common/program.h"

namespace infini_train::example {
namespace {

void LogInputs(Device device, DType dtype, const data::Tokenizer* tokenizer, const Datasets& datasets) {
  LOG(INFO) << fmt::format("device: {} ({}), {}", device, Describe(device).name, dtype);
  if (tokenizer == nullptr && !(FLAGS_input + FLAGS_input_val).empty())
    LOG(INFO) << "tokenizer: none given, so an id for each byte";
  if (datasets.training) LOG(INFO) << "training data: " << datasets.training->summary();
  if (datasets.validation) LOG(INFO) << "validation data: " << datasets.validation->summary();
}

void Run(const Program& program) {
  // Every input is opened and checked before the first large allocation, so that mistakes fail fast.
  const Resumption resumption;
  const Origin origin = OpenOrigin(program.family, resumption.checkpoint());
  CheckFlags(origin.lora() != nullptr);
  const Device device = Device::Parse(FLAGS_device);
  const DType dtype = ChooseDType(device);
  const auto tokenizer = OpenTokenizer(origin);
  const models::TransformerConfig config = ChooseConfig(origin, tokenizer.get());
  const Datasets datasets = OpenDatasets(tokenizer.get(), config, resumption.chat_date());
  const train::TrainerOptions options = ChooseTrainerOptions(dtype, datasets.validation);
  std::optional<SamplePrinter> samples;
  if (WantsSamples()) samples.emplace(origin, config, tokenizer);
  const Examiner examiner(tokenizer.get(), config);
  std::optional<train::CheckpointRoot> root;
  if (!FLAGS_save.empty() && FLAGS_num_iteration > 0) root.emplace(FLAGS_save, resumption.checkpoint());
  // Without training, standard output is kept for the generated text.
  train::Reporter reporter(FLAGS_num_iteration == 0 && samples ? std::cerr : std::cout, FLAGS_metrics_file);

  // The model, and what trains and saves it.
  const auto model = BuildModel(origin, config, device, dtype);
  std::unique_ptr<optim::Optimizer> optimizer;
  if (FLAGS_num_iteration > resumption.step())
    optimizer =
        optim::MakeOptimizer(FLAGS_optimizer, ParametersByHubLayer(*model), ChooseOptimizerOptions(dtype));
  std::optional<Saver> saver;
  if (optimizer && root) {
    const train::RunRecord record = RecordRun(*model, origin, *datasets.training, resumption.chat_date());
    saver.emplace(*root, *model, *optimizer, record, origin);
  }
  LOG(INFO) << "model: " << DescribeModel(*model, origin);
  LogInputs(device, dtype, tokenizer.get(), datasets);
  resumption.Log();
  if (!FLAGS_save.empty() && !saver) LOG(INFO) << "no step to take, so no checkpoint to save";
  QuantizeIfAsked(*model);

  // Train, or only evaluate.
  if (optimizer) {
    train::Trainer trainer(*model, *optimizer, data::Loader(datasets.training, {FLAGS_shuffle, FLAGS_seed}),
                           options, resumption.Restore(*optimizer, *datasets.training));
    trainer.Run(reporter, [&](const train::StepReport& report) {
      if (saver && !saver->AfterStep(report, trainer.progress())) return false;
      const bool is_due = FLAGS_sample_every > 0 && report.step % FLAGS_sample_every == 0;
      if (samples && is_due && report.step < report.last_step) samples->Print(*model, dtype, report.step);
      return true;
    });
  } else if (options.validation) {
    const Autocast autocast(dtype);
    const double loss = train::Evaluate(*model, *options.validation);
    reporter.ReportValidation(resumption.step(), loss);
    ReportPerplexity(loss, reporter);
  }

  // Hand over the results. An export may copy files from the checkpoint that pruning has spared so far.
  if (StopSignal() == 0) WriteOutputs(*model, origin);
  if (root) root->Prune(FLAGS_max_checkpoint_keep);
  if (StopSignal() == 0)
    examiner.Report(*model, dtype, std::max(FLAGS_num_iteration, resumption.step()), reporter);
  if (StopSignal() == 0 && samples) samples->Print(*model, dtype, FLAGS_num_iteration);
}

}  // namespace

int Main(int argc, char** argv, const Program& program) {
  gflags::SetCommandLineOptionWithMode("model", program.default_model, gflags::SET_FLAGS_DEFAULT);
  const std::string usage = fmt::format("{} --model NAME_OR_FOLDER --input FILE [flags]", program.name);
  const int status = RunProgram(argc, argv, usage, "example/common/", [&] {
    try {
      Run(program);
    } catch (const OutOfMemory& error) {
      Fail(
          "{}. To need less, lower --batch_size (--total_batch_size keeps the step the same) or "
          "--sequence_length, or use --recompute full or --lora_rank",
          error.what());
    }
  });
  // As a shell reports a process that the signal ended.
  return status == 0 && StopSignal() != 0 ? 128 + StopSignal() : status;
}

}  // namespace infini_train::example
