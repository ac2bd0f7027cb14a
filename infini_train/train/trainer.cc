#include "infini_train/train/trainer.h"

#include <cmath>

#include "infini_train/ops/ops.h"

namespace infini_train::train {
namespace {

constexpr int64_t kMaxBadStepsInARow = 5;

}  // namespace

Trainer::Trainer(const models::LanguageModel& model, optim::Optimizer& optimizer, data::Loader loader,
                 TrainerOptions options, Progress progress)
    : model_(model),
      optimizer_(optimizer),
      loader_(std::move(loader)),
      options_(std::move(options)),
      device_(model.device()),
      progress_(progress) {
  INFINI_CHECK(options_.batch_size > 0 && options_.accumulation > 0, "a step needs at least one sequence");
  INFINI_CHECK(options_.dtype != DType::kFloat16 || optimizer.options().dynamic_loss_scale,
               "training in float16 needs an optimizer with dynamic_loss_scale");
}

void Trainer::Run(Reporter& reporter, const std::function<bool(const StepReport&)>& after_step) {
  while (progress_.steps < options_.last_step) {
    const StepReport report = Step();
    reporter.ReportStep(report);
    const bool is_due = options_.validate_every > 0 && report.step % options_.validate_every == 0;
    if (options_.validation && (is_due || report.step == options_.last_step)) {
      const Autocast autocast(options_.dtype);
      reporter.ReportValidation(report.step, Evaluate(model_, *options_.validation));
    }
    if (after_step && !after_step(report)) return;
  }
}

StepReport Trainer::Step() {
  const Clock::time_point start = last_step_end_.value_or(Clock::now());
  const std::vector<data::Batch> batches =
      upcoming_.empty() ? LoadStep(progress_.sequences) : std::exchange(upcoming_, {});
  const int64_t sequences = options_.batch_size * options_.accumulation;
  StepReport report{
      .step = progress_.steps + 1, .last_step = options_.last_step, .tokens = sequences * batches[0].length};
  report.learning_rate =
      optimizer_.options().learning_rate * options_.schedule.At(report.step, report.last_step);

  optimizer_.SetLearningRate(report.learning_rate);
  optimizer_.ZeroGrad();
  const Tensor loss = AccumulateGradients(batches);
  optimizer_.Step(loss);
  progress_ = {report.step, progress_.sequences + sequences};
  if (report.step < report.last_step) upcoming_ = LoadStep(progress_.sequences);

  const kernels::StepState outcome = optimizer_.ReadStep();
  report.loss = loss.Item();
  report.grad_norm = outcome.grad_norm;
  report.skipped = outcome.skipped != 0;
  last_step_end_ = Clock::now();
  report.seconds = std::chrono::duration<double>(*last_step_end_ - start).count();
  report.utilization = Utilization(batches[0].length, report.tokens / report.seconds);
  report.peak_memory_bytes = CachingAllocator::Of(device_).stats().peak_reserved;
  CheckDivergence(report, outcome.loss_scale);
  return report;
}

std::vector<data::Batch> Trainer::LoadStep(int64_t first_sequence) const {
  if (options_.overfit_single_batch) first_sequence = 0;
  std::vector<data::Batch> batches;
  batches.reserve(options_.accumulation);
  for (int64_t i = 0; i < options_.accumulation; ++i) {
    batches.push_back(loader_.Load(first_sequence + i * options_.batch_size, options_.batch_size));
  }
  return batches;
}

Tensor Trainer::AccumulateGradients(const std::vector<data::Batch>& batches) const {
  // Dividing by the whole step's count weighs every token alike, however they fall among micro-batches.
  int64_t supervised_tokens = 0;
  for (const data::Batch& batch : batches) supervised_tokens += batch.supervised_tokens;

  const Autocast autocast(options_.dtype);
  Tensor total;
  for (const data::Batch& batch : batches) {
    const Tensor share = SummedLoss(model_, batch, device_) / supervised_tokens;
    Backward(optimizer_.ScaleLoss(share));
    total = total.defined() ? total + share.Detach() : share.Detach();
  }
  return total;
}

std::optional<double> Trainer::Utilization(int64_t length, double tokens_per_second) {
  if (!ideal_seconds_per_token_) {
    const DeviceInfo info = Describe(device_);
    const double peak = IsHalf(options_.dtype) ? info.half_flops : info.float32_flops;
    ideal_seconds_per_token_ = peak > 0 ? model_.TrainingFlopsPerToken(length) / peak : 0;
  }
  if (*ideal_seconds_per_token_ == 0) return std::nullopt;
  return *ideal_seconds_per_token_ * tokens_per_second;
}

void Trainer::CheckDivergence(const StepReport& report, double loss_scale) {
  const bool is_finding_loss_scale = std::isfinite(report.loss) && loss_scale > 1;
  bad_steps_in_a_row_ = report.skipped && !is_finding_loss_scale ? bad_steps_in_a_row_ + 1 : 0;
  // A single bad batch is passed over, but a run that ends in a bad spell is no success.
  const int64_t limit =
      report.step == report.last_step ? std::min<int64_t>(2, report.step) : kMaxBadStepsInARow;
  INFINI_CHECK(bad_steps_in_a_row_ < limit,
               "training has diverged: the loss or its gradient has not been finite from step {} to step {}; "
               "try a lower learning rate",
               report.step - bad_steps_in_a_row_ + 1, report.step);
}

}  // namespace infini_train::train
