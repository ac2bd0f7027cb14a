#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <vector>

#include "infini_train/core/repeated_work.h"
#include "infini_train/data/loader.h"
#include "infini_train/models/language_model.h"
#include "infini_train/optim/optimizer.h"
#include "infini_train/optim/schedule.h"
#include "infini_train/parallel/mesh.h"
#include "infini_train/train/evaluate.h"
#include "infini_train/train/reporter.h"

namespace infini_train::train {

struct TrainerOptions {
  int64_t last_step = 10;
  // A step is `accumulation` micro-batches of `batch_size` sequences on each data-parallel rank. Only the
  // product of the three changes the result.
  int64_t batch_size = 4;
  int64_t accumulation = 1;
  // Of products and attention: see Autocast. With an optimizer that has the float8 option, steps use that
  // too.
  DType dtype = DType::kFloat32;
  // Scales the optimizer's learning rate.
  optim::Schedule schedule;
  // Trains on the first step's sequences again and again.
  bool overfit_single_batch = false;

  // Runs after every `validate_every` steps, if that is not 0, and after the last.
  std::optional<Validation> validation;
  int64_t validate_every = 0;

  // Replays steps as a CUDA graph: see RepeatedWork. Turn it off for a model whose C++ code does different
  // things from step to step.
  bool cuda_graph = true;
  // Run profiles up to three steps, after up to two that warm up, and writes their Chrome trace here.
  std::filesystem::path profile;

  // For training steps. A sequence's masks depend on the seed, the step and its place in the step.
  models::DropoutRates dropout;
  uint64_t dropout_seed = 0;
};

// How far a run has come. With the weights and the optimizer's state, this is all that a resume needs.
struct Progress {
  int64_t steps = 0;
  int64_t sequences = 0;
};

// Trains a language model on the mean loss of each step's supervised tokens. For a parallel::Model, every
// rank makes the same calls and gets the same reports, and the first writes any profile.
class Trainer {
 public:
  // The model and the optimizer must outlive the trainer.
  Trainer(const models::LanguageModel& model, optim::Optimizer& optimizer, data::Loader loader,
          TrainerOptions options, Progress progress = {});

  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;

  // Steps to the last step, validating and reporting. `after_step` may return false to stop early.
  void Run(Reporter& reporter, const std::function<bool(const StepReport&)>& after_step = {});

  // One update, with the device's work complete. Fails once the loss or gradients have stayed non-finite.
  StepReport Step();

  const Progress& progress() const { return progress_; }

 private:
  using Clock = std::chrono::steady_clock;

  // Where one of this rank's micro-batches starts among the sequences of its step.
  int64_t PlaceInStep(int64_t micro_batch) const;
  std::vector<data::Batch> LoadStep(int64_t first_sequence) const;
  void Upload(const std::vector<data::Batch>& batches, double learning_rate);
  void Learn();
  std::optional<double> Utilization(int64_t length, double tokens_per_second);
  void CheckDivergence(const StepReport& report, double loss_scale);

  const models::LanguageModel& model_;
  optim::Optimizer& optimizer_;
  const data::Loader loader_;
  const TrainerOptions options_;
  const Device device_;
  const parallel::Mesh mesh_;
  Progress progress_;

  // All that differs between steps is in these, so that Learn can be replayed. A step is one copy into the
  // first, and one out of the second.
  Tensor inputs_;  // A StepScalars, then (accumulation, 2 or 3, batch size, length): ids, targets, positions.
  Tensor outputs_;  // The optimizer's StepState, then the loss.
  Shape batches_shape_;
  std::optional<RepeatedWork> learn_;

  std::vector<data::Batch> upcoming_;  // Loaded while the device worked on the step before.
  std::optional<Clock::time_point> last_step_end_;
  std::optional<double> ideal_seconds_per_token_;
  int64_t bad_steps_in_a_row_ = 0;
};

}  // namespace infini_train::train
