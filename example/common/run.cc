#include "example/common/run.h"

#include <iostream>
#include <optional>

#include <glog/logging.h>

#include "example/common/flags.h"
#include "example/common/generation_flags.h"
#include "example/common/inference.h"
#include "example/common/inputs.h"
#include "example/common/model_setup.h"
#include "example/common/precision_watch.h"
#include "example/common/ranks.h"
#include "example/common/sample_printer.h"
#include "example/common/saver.h"
#include "example/common/stop_signals.h"
#include "infini_train/autograd/mode.h"
#include "tools/common/program.h"

namespace infini_train::example {
namespace {

void Run(const Inputs& inputs, const comm::ProcessGroup& world) {
  const auto& [resumption, origin, dtype, tokenizer, config, layout, datasets, options] = inputs;
  inputs.CheckSameOnAllRanks(world);
  std::optional<SamplePrinter> samples;
  if (WantsSamples()) samples.emplace(origin, config, tokenizer);
  const Examiner examiner(tokenizer.get(), config);
  std::optional<train::CheckpointRoot> root;
  if (!FLAGS_save.empty() && FLAGS_num_iteration > 0)
    root.emplace(FLAGS_save, resumption.checkpoint(), world);
  // Without training, standard output is kept for the generated text.
  std::ostream nowhere(nullptr);
  std::ostream& log = FLAGS_num_iteration == 0 && samples ? std::cerr : std::cout;
  train::Reporter reporter = IsFirstRank() ? train::Reporter(log, FLAGS_metrics_file, FLAGS_tensorboard_dir)
                                           : train::Reporter(nowhere);

  // The model, and what trains and saves it.
  RunModel built(origin, config, layout, world, dtype);
  models::LanguageModel& model = built.own();
  std::unique_ptr<optim::Optimizer> optimizer;
  if (FLAGS_num_iteration > resumption.step()) optimizer = built.MakeOptimizer(ChooseOptimizerOptions(dtype));
  std::optional<Saver> saver;
  if (optimizer && root) {
    const train::RunRecord record =
        RecordRun(built.whole(), origin, *datasets.training, resumption.chat_date());
    saver.emplace(*root, model, *optimizer, record, origin);
  }
  if (IsFirstRank()) {
    LOG(INFO) << "model: " << built.Describe();
    inputs.Log(world);
    if (!FLAGS_save.empty() && !saver) LOG(INFO) << "no step to take, so no checkpoint to save";
  }
  QuantizeIfAsked(model);

  // Train, or only evaluate.
  bool stopped = false;
  if (optimizer) {
    train::Trainer trainer(model, *optimizer, data::Loader(datasets.training, {FLAGS_shuffle, FLAGS_seed}),
                           options, resumption.Restore(*optimizer, *datasets.training));
    PrecisionWatch precision;
    trainer.Run(reporter, [&](const train::StepReport& report) {
      precision.AfterStep(report.step);
      stopped = saver && !saver->AfterStep(report, trainer.progress());
      const bool is_due = FLAGS_sample_every > 0 && report.step % FLAGS_sample_every == 0;
      if (!stopped && samples && is_due && report.step < report.last_step)
        samples->Print(model, inputs.dtype, report.step);
      return !stopped;
    });
  } else if (options.validation) {
    const Autocast autocast(dtype);
    const double loss = train::Evaluate(model, *options.validation);
    reporter.ReportValidation(resumption.step(), loss);
    ReportPerplexity(loss, reporter);
  }

  // Hand over the results. An export may copy files from the checkpoint that pruning has spared so far.
  if (!stopped) built.WriteOutputs();
  if (root) root->Prune(FLAGS_max_checkpoint_keep);
  if (stopped) return;
  examiner.Report(model, dtype, std::max(FLAGS_num_iteration, resumption.step()), reporter);
  if (samples) samples->Print(model, dtype, FLAGS_num_iteration);
}

std::string WaysToNeedLessMemory() {
  std::string ways =
      FLAGS_num_iteration == 0
          ? "lower --batch_size or --sequence_length, or use --dtype bfloat16, --quantize int8, "
            "or more ranks with --tensor_parallel"
          : "lower --batch_size (--total_batch_size keeps the step the same) or --sequence_length, "
            "or use --recompute full, --lora_rank, or more ranks with --zero_stage";
  if (WantsSamples()) ways += "; for samples, lower --text_length or --num_beams";
  return ways;
}

}  // namespace

int Main(int argc, char** argv, const Program& program) {
  gflags::SetCommandLineOptionWithMode("model", program.default_model, gflags::SET_FLAGS_DEFAULT);
  const std::string usage = fmt::format("{} --model NAME_OR_FOLDER --input FILE [flags]", program.name);
  const int status = RunProgram(argc, argv, usage, "example/common/", [&] {
    PrecisionWatch::CheckFlags();
    try {
      OnEachRank([&](const comm::ProcessGroup& world) {
        const train::FoundCheckpoint found = FindCheckpointToResume(world);
        static const Inputs inputs(program.family, found, world);  // The first thread to get here makes it.
        Run(inputs, world);
      });
    } catch (const OutOfMemory& error) {
      Fail("{}. To need less, {}", error.what(), WaysToNeedLessMemory());
    }
    if (StopSignal() != 0) ForgiveLostOutput();  // Ctrl-C also ends whatever reads the log.
  });
  // As a shell reports a process that the signal ended.
  return status == 0 && StopSignal() != 0 ? 128 + StopSignal() : status;
}

}  // namespace infini_train::example
