#pragma once

#include <optional>
#include <string>
#include <vector>

#include "infini_train/train/checkpoint_root.h"

namespace infini_train::example {

// Collective. That of --load; but once the launcher has restarted the job, any that the job has saved.
train::FoundCheckpoint FindCheckpointToResume(const comm::ProcessGroup& world);

// What --load brings to a run besides the weights. Without a checkpoint, it answers for a new run.
class Resumption {
 public:
  // The checkpoint's flags become the defaults.
  explicit Resumption(const train::FoundCheckpoint& found);

  const std::optional<train::Checkpoint>& checkpoint() const { return checkpoint_; }
  int64_t step() const { return checkpoint_ ? checkpoint_->progress().steps : 0; }
  // The run's first day.
  const std::string& chat_date() const { return chat_date_; }

  // Says what was resumed, what was passed over, and which flags changed.
  void Log() const;
  // Fills the optimizer and returns the place to go on from. What does not fit starts fresh, with a line in
  // the log.
  train::Progress Restore(const optim::Optimizer& optimizer, const data::Dataset& training_data) const;

 private:
  std::optional<train::Checkpoint> checkpoint_;
  std::string chat_date_ = data::Today();
  std::vector<std::string>
      notes_;  // Held back, so that a mistake's message is all that a failed start prints.
};

}  // namespace infini_train::example
