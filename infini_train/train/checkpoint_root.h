#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "infini_train/comm/process_group.h"
#include "infini_train/train/checkpoint.h"

// A root is a folder that holds a run's checkpoints: step_00000010, step_00000020 and so on.
namespace infini_train::train {

struct FoundCheckpoint {
  std::optional<Checkpoint> checkpoint;
  std::vector<std::string> passed_over;  // What is wrong with each newer one.
};

// The checkpoint at `path`, or the newest sound one if `path` is a root. Finds none if there is no such
// folder or it holds none, and fails if all are damaged. All `ranks` call it, and share the checking.
FoundCheckpoint FindCheckpoint(const std::filesystem::path& path,
                               const comm::ProcessGroup& ranks = comm::ProcessGroup());

// A run's sole right to change a root, for as long as this object lives.
class CheckpointRoot {
 public:
  // Makes the folder if need be. One that holds checkpoints is accepted only if `resumed` is the newest sound
  // one there; damaged newer ones are then renamed, out of the way. All `ranks` of the run call it, and must
  // see the same folder. The first one acts for them.
  explicit CheckpointRoot(const std::filesystem::path& folder, const std::optional<Checkpoint>& resumed = {},
                          const comm::ProcessGroup& ranks = comm::ProcessGroup());

  const std::filesystem::path& folder() const { return folder_; }
  // That of `resumed` if the run goes on in its root; otherwise a new one.
  const std::string& run_id() const { return run_id_; }
  std::filesystem::path FolderOf(int64_t step) const;

  // `write` makes durable files in the empty folder that it is given, which then appears whole or not at all.
  // It must return, or throw, on all `ranks` together.
  void Add(int64_t step, const std::function<void(const std::filesystem::path&)>& write,
           const comm::ProcessGroup& ranks = comm::ProcessGroup()) const;
  // Removes all but the newest `keep` of this run's checkpoints; 0 keeps all. It spares the folders `in_use`,
  // and any into which someone has put other files.
  void Prune(int64_t keep, const std::set<std::filesystem::path>& in_use = {}) const;

 private:
  void Claim(const std::optional<Checkpoint>& resumed);
  void Lock();
  void Adopt(const std::optional<Checkpoint>& resumed);
  bool MayPrune(const std::filesystem::path& checkpoint) const;

  std::filesystem::path folder_;
  std::string run_id_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> lock_{nullptr, std::fclose};
};

}  // namespace infini_train::train
