#pragma once

#include <filesystem>
#include <string>

#include "infini_train/comm/process_group.h"
#include "infini_train/models/source.h"
#include "infini_train/optim/optimizer.h"
#include "infini_train/train/manifest.h"

namespace infini_train::train {

// A saved step of a run. To find one see checkpoint_root.h, and to write one, checkpoint_writer.h.
//
//   const Checkpoint checkpoint("run/step_00000010");
//   checkpoint.LoadInto(model);
//   checkpoint.LoadInto(optimizer);
//   Trainer trainer(model, optimizer, loader, options, checkpoint.progress());
class Checkpoint {
 public:
  // Reads every file once, and throws DamagedCheckpoint unless all are as they were written. All `ranks` call
  // it, and each reads some.
  explicit Checkpoint(const std::filesystem::path& folder,
                      const comm::ProcessGroup& ranks = comm::ProcessGroup());

  // Whether the folder is meant to be one, sound or not.
  static bool IsAt(const std::filesystem::path& folder);

  // Absolute. It holds the tokenizer's files too, if the run had any.
  const std::filesystem::path& folder() const { return folder_; }
  const std::string& run_id() const { return manifest_.run_id; }
  const Progress& progress() const { return manifest_.progress; }
  const RunRecord& record() const { return manifest_.record; }

  // The Transformer's weights. For a LoRA checkpoint, opens its base model.
  models::ModelSource Source() const;

  // Fills a model that has values, on any device. Under LoRA it fills the adapters, and fails unless the
  // frozen weights are those that they were trained on.
  void LoadInto(const nn::Module& model) const;

  bool has_optimizer_state() const { return !manifest_.optimizer_files.empty(); }
  // The optimizer must be of the saved kind, but only one of the two need scale its loss or use float8.
  void LoadInto(const optim::Optimizer& optimizer) const;

 private:
  models::ModelSource OpenBase() const;

  std::filesystem::path folder_;
  Manifest manifest_;
};

}  // namespace infini_train::train
