#pragma once

#include <cstdint>
#include <filesystem>
#include <future>
#include <map>
#include <set>
#include <string>

#include "infini_train/train/checkpoint_root.h"
#include "infini_train/train/stored_tensors.h"

namespace infini_train::train {

struct CheckpointOptions {
  // Older checkpoints of the run are removed. 0 keeps all.
  int64_t keep = 3;
  bool optimizer_state = true;
  // Files to copy into each checkpoint, by their names there: see models::CompanionFiles. An export may
  // copy them too, so a checkpoint that they come from is left for a last CheckpointRoot::Prune.
  std::map<std::string, std::filesystem::path> companions;
};

// Saves a run's checkpoints in the background, one at a time. A save that fails, as on a full disk or for a
// value that is not finite, leaves the root as it was, and the next call throws its error. For a
// parallel::Model, every rank makes the same calls and writes its share.
//
//   const CheckpointRoot root("run");
//   CheckpointWriter writer(root, model, optimizer, record);
//   writer.Save(trainer.progress());  // Now and then.
//   writer.SaveNow(trainer.progress());  // At the end.
class CheckpointWriter {
 public:
  // The root must outlive the writer. Fails if it has no room for a checkpoint.
  CheckpointWriter(const CheckpointRoot& root, const nn::Module& model, const optim::Optimizer& optimizer,
                   RunRecord record = {}, const CheckpointOptions& options = {});
  CheckpointWriter(const CheckpointWriter&) = delete;
  CheckpointWriter& operator=(const CheckpointWriter&) = delete;

  // Waits for the save before, and returns once the state is in host memory.
  void Save(const Progress& progress);
  // Saves straight from the live state, which needs no copy of it, and returns once that is durable.
  void SaveNow(const Progress& progress);
  // Throws the error of a save that has failed, without waiting for one that is under way.
  void Poll();
  // Returns once the last save is durable.
  void Wait();

 private:
  using TensorFiles = std::map<std::string, TensorFile>;

  void CheckRoom() const;
  void Write(const TensorFiles& files) const;
  void WriteFiles(const std::filesystem::path& folder, const TensorFiles& files, Manifest manifest) const;

  const CheckpointRoot& root_;
  const comm::ProcessGroup ranks_;  // For the thread that saves.
  const int64_t keep_;
  Manifest manifest_;                              // Of the save under way, but for its digests.
  TensorFiles tensors_;                            // Views of the live state.
  std::map<std::string, std::string> companions_;  // Their contents.
  std::set<std::filesystem::path> in_use_;
  std::future<void> saving_;  // Last, because its destructor waits for the thread that reads the others.
};

}  // namespace infini_train::train
