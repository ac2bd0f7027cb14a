#pragma once

#include <string>

#include "example/common/origin.h"
#include "infini_train/train/checkpoint_writer.h"

namespace infini_train::example {

// What this run's checkpoints say about it.
train::RunRecord RecordRun(const models::Transformer& model, const Origin& origin,
                           const data::Dataset& training_data, const std::string& chat_date);

// Saves the steps that the flags ask for, and one that a stop signal ends.
class Saver {
 public:
  Saver(const train::CheckpointRoot& root, const nn::Module& model, const optim::Optimizer& optimizer,
        train::RunRecord record, const Origin& origin);

  // Call it after each step. Returns false if the run is to stop. A run's final step is durable on return.
  bool AfterStep(const train::StepReport& report, const train::Progress& progress);

 private:
  const train::CheckpointRoot& root_;
  const comm::ProcessGroup world_;
  train::CheckpointWriter writer_;
};

}  // namespace infini_train::example
