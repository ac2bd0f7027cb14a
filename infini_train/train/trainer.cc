#include "infini_train/train/trainer.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "infini_train/core/view.h"
#include "infini_train/io/file.h"
#include "infini_train/ops/ops.h"
#include "infini_train/parallel/agreement.h"
#include "infini_train/parallel/model.h"
#include "infini_train/train/profile_report.h"

namespace infini_train::train {
namespace {

constexpr int64_t kMaxBadStepsInARow = 5;
// A graph's memory and the time to build it grow with its kernels.
constexpr int64_t kMaxMicroBatchesInGraph = 64;

// They travel as one int64, in front of the tokens.
struct StepScalars {
  float learning_rate;
  float token_weight;
};
// Keeps the tokens aligned.
constexpr int64_t kScalarSlots = 32;
// Holds the dropout seed of the first sequence of the step.
constexpr int64_t kSeedSlot = 1;

}  // namespace

Trainer::Trainer(const models::LanguageModel& model, optim::Optimizer& optimizer, data::Loader loader,
                 TrainerOptions options, Progress progress)
    : model_(model),
      optimizer_(optimizer),
      loader_(std::move(loader)),
      options_(std::move(options)),
      device_(model.device()),
      mesh_(parallel::MeshOf(model)),
      progress_(progress),
      outputs_(Zeros({optimizer.step().numel() + 1}, DType::kFloat32, device_)) {
  INFINI_CHECK(options_.batch_size > 0 && options_.accumulation > 0, "a step needs at least one sequence");
  INFINI_CHECK(options_.dtype != DType::kFloat16 || optimizer.options().dynamic_loss_scale,
               "training in float16 needs an optimizer with dynamic_loss_scale");
  INFINI_CHECK(
      options_.dropout == models::DropoutRates() || mesh_.tensor.size() == 1,
      "dropout does not go with tensor parallelism, whose ranks would draw other masks than one process");
  if (!options_.profile.empty())
    parallel::OnFirstRank(mesh_.world, [&] { const io::AtomicFile can_be_written(options_.profile); });
}

void Trainer::Run(Reporter& reporter, const std::function<bool(const StepReport&)>& after_step) {
  const int64_t first_profiled = std::min(progress_.steps + 3, options_.last_step);
  const int64_t last_profiled = std::min(first_profiled + 2, options_.last_step);
  const bool profiles = !options_.profile.empty() && mesh_.world.rank() == 0;
  std::optional<Profiler> profiler;
  while (progress_.steps < options_.last_step) {
    if (profiles && progress_.steps + 1 == first_profiled) profiler.emplace();
    const StepReport report = Step();
    reporter.ReportStep(report);
    if (profiler && report.step == last_profiled) {
      const std::vector<KernelRecord> records = profiler->Records();
      profiler.reset();
      WriteChromeTrace(records, options_.profile);
      reporter.ReportText(SummarizeProfile(records, last_profiled - first_profiled + 1));
    }
    // First, so that a step is saved even if its validation fails.
    if (after_step && !after_step(report)) return;
    const bool is_due = options_.validate_every > 0 && report.step % options_.validate_every == 0;
    if (options_.validation && (is_due || report.step == options_.last_step)) {
      const Autocast autocast(options_.dtype);
      reporter.ReportValidation(report.step, Evaluate(model_, *options_.validation));
    }
  }
}

StepReport Trainer::Step() {
  const Clock::time_point start = last_step_end_.value_or(Clock::now());
  const std::vector<data::Batch> batches =
      upcoming_.empty() ? LoadStep(progress_.sequences) : std::exchange(upcoming_, {});
  const int64_t sequences = options_.batch_size * options_.accumulation * mesh_.data.size();
  StepReport report{
      .step = progress_.steps + 1, .last_step = options_.last_step, .tokens = sequences * batches[0].length};
  report.learning_rate =
      optimizer_.options().learning_rate * options_.schedule.At(report.step, report.last_step);

  Upload(batches, report.learning_rate);
  learn_->Run();
  progress_ = {report.step, progress_.sequences + sequences};
  if (report.step < report.last_step) upcoming_ = LoadStep(progress_.sequences);

  const std::vector<float> outputs = outputs_.ToVector();
  kernels::StepState outcome;
  std::memcpy(&outcome, outputs.data(), sizeof(outcome));
  report.loss = outputs.back();
  report.grad_norm = outcome.grad_norm;
  report.skipped = outcome.skipped != 0;
  last_step_end_ = Clock::now();
  report.seconds = std::chrono::duration<double>(*last_step_end_ - start).count();
  report.utilization = Utilization(batches[0].length, report.tokens / report.seconds);
  report.peak_memory_bytes = parallel::Combine(
      mesh_.world, CachingAllocator::Of(device_).stats().peak_reserved, comm::Reduction::kMax);
  CheckDivergence(report, outcome.loss_scale);
  return report;
}

int64_t Trainer::PlaceInStep(int64_t micro_batch) const {
  return (micro_batch * mesh_.data.size() + mesh_.data.rank()) * options_.batch_size;
}

std::vector<data::Batch> Trainer::LoadStep(int64_t first_sequence) const {
  if (options_.overfit_single_batch) first_sequence = 0;
  std::vector<data::Batch> batches;
  batches.reserve(options_.accumulation);
  for (int64_t i = 0; i < options_.accumulation; ++i)
    batches.push_back(loader_.Load(first_sequence + PlaceInStep(i), options_.batch_size));
  return batches;
}

void Trainer::Upload(const std::vector<data::Batch>& batches, double learning_rate) {
  const data::Batch& first = batches[0];
  const Shape shape = {options_.accumulation, first.positions.empty() ? 2 : 3, first.rows, first.length};
  if (std::exchange(batches_shape_, shape) != shape) {
    inputs_ = Tensor::Empty({kScalarSlots + shape.numel()}, DType::kInt64, device_);
    learn_.emplace(
        device_, [this] { Learn(); },
        options_.cuda_graph && mesh_.world.size() == 1 && options_.accumulation <= kMaxMicroBatchesInGraph);
  }

  std::vector<int64_t> values(kScalarSlots);
  int64_t supervised_tokens = 0;
  for (const data::Batch& batch : batches) {
    for (const auto* part : {&batch.inputs, &batch.targets, &batch.positions})
      values.insert(values.end(), part->begin(), part->end());
    supervised_tokens += batch.supervised_tokens;
  }
  // Dividing by the whole step's count weighs every token alike, however they fall among micro-batches.
  const double token_weight = 1 / parallel::Combine(mesh_.data, supervised_tokens);
  values[0] = std::bit_cast<int64_t>(
      StepScalars{static_cast<float>(learning_rate), static_cast<float>(token_weight)});
  values[kSeedSlot] =
      RandomKey(options_.dropout_seed).Fold("dropout").Bits(progress_.steps) / 4;  // Room to add.
  CopyInto(inputs_, Tensor::FromVector(values, inputs_.shape()));
}

void Trainer::Learn() {
  const Tensor scalars(inputs_.storage(), DType::kFloat32, {2}, {1}, 0);
  const Tensor token_weight = raw::Select(scalars, 0, 1);
  const Tensor batches = inputs_.Alias(batches_shape_, ContiguousStrides(batches_shape_), kScalarSlots);
  const Tensor loss = raw::Select(outputs_, 0, outputs_.numel() - 1);

  const Autocast autocast(options_.dtype, optimizer_.float8());
  optimizer_.SetLearningRate(raw::Select(scalars, 0, 0));
  optimizer_.ZeroGrad();
  Fill(loss, 0);
  std::vector<models::Tokens> tokens;
  std::vector<Tensor> targets;
  for (int64_t i = 0; i < options_.accumulation; ++i) {
    const auto part = [&](int index) { return raw::Select(raw::Select(batches, 0, i), 0, index); };
    tokens.push_back({part(0), batches.size(1) > 2 ? part(2) : Tensor()});
    targets.push_back(part(1));
    if (options_.dropout == models::DropoutRates()) continue;
    const Tensor places = PlaceInStep(i) + Arange(options_.batch_size, DType::kInt64, device_);
    tokens.back().dropout = {options_.dropout, raw::Select(inputs_, 0, kSeedSlot) +
                                                   places * models::PassDropout::kSeedsPerSequence};
  }
  const auto weigh = [&](const Tensor& summed_loss) {
    const Tensor share = summed_loss * token_weight;
    if (mesh_.tensor.rank() == 0) AddInto(loss, share.Detach());
    return optimizer_.ScaleLoss(share);
  };
  if (const auto* divided = dynamic_cast<const parallel::Model*>(&model_)) {
    divided->Learn(tokens, targets, weigh);
    mesh_.world.AllReduce(loss).Wait();
  } else {
    for (size_t i = 0; i < tokens.size(); ++i)
      Backward(weigh(model_.Loss(tokens[i], targets[i], Reduction::kSum)));
  }
  optimizer_.Step(loss);
  const ProfileScope scope("optimizer");
  CopyInto(raw::Narrow(outputs_, 0, 0, optimizer_.step().numel()), optimizer_.step());
}

std::optional<double> Trainer::Utilization(int64_t length, double tokens_per_second) {
  if (!ideal_seconds_per_token_) {
    const DeviceInfo info = Describe(device_);
    const double peak = IsHalf(options_.dtype) ? info.half_flops : info.float32_flops;
    ideal_seconds_per_token_ =
        peak > 0 ? model_.TrainingFlopsPerToken(length) / (peak * mesh_.world.size()) : 0;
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
