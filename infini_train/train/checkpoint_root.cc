#include "infini_train/train/checkpoint_root.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <map>
#include <random>

#include <sys/file.h>

#include "infini_train/io/file.h"
#include "infini_train/parallel/agreement.h"

namespace infini_train::train {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLockFile = ".infini_train_lock";
// A checkpoint has this name while it is made or removed, so one with a step's name is always whole.
constexpr const char* kPartialFolder = ".infini_train_partial";

std::string StepName(int64_t step) { return fmt::format("step_{:08}", step); }

// By step, newest first.
std::map<int64_t, fs::path, std::greater<>> ListSteps(const fs::path& root) {
  std::map<int64_t, fs::path, std::greater<>> steps;
  if (!is_directory(root)) return steps;
  for (const fs::directory_entry& entry : fs::directory_iterator(root)) {
    const std::string name = entry.path().filename();
    const int64_t step = std::strtoll(name.c_str() + (name.find('_') + 1), nullptr, 10);
    if (name == StepName(step)) steps[step] = entry.path();
  }
  return steps;
}

bool IsDamaged(const fs::path& checkpoint) try {
  const Checkpoint sound(checkpoint);
  return false;
} catch (const DamagedCheckpoint&) {
  return true;
}

void SetAside(const fs::path& checkpoint) {
  fs::path aside = checkpoint.string() + ".damaged";
  for (int n = 2; exists(aside); ++n) aside = fmt::format("{}.damaged{}", checkpoint.string(), n);
  fs::rename(checkpoint, aside);
}

void CreateDurableFolder(const fs::path& folder) {
  if (exists(folder)) return;
  CreateDurableFolder(folder.parent_path());
  create_directory(folder);
  io::SyncFolder(folder.parent_path());
}

std::string NewRunId() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

}  // namespace

FoundCheckpoint FindCheckpoint(const fs::path& path, const comm::ProcessGroup& ranks) try {
  const bool is_one = Checkpoint::IsAt(path);
  const auto steps = ListSteps(path);
  const std::string newest = steps.empty() ? "nothing" : StepName(steps.begin()->first);
  parallel::CheckAgreement(ranks, "what is saved in " + path.string(), is_one ? "a checkpoint" : newest);
  if (is_one) return {Checkpoint(path, ranks)};
  FoundCheckpoint found;
  for (const auto& [step, folder] : steps) {
    try {
      found.checkpoint.emplace(folder, ranks);
      return found;
    } catch (const DamagedCheckpoint& damage) {
      found.passed_over.emplace_back(damage.what());
    }
  }
  INFINI_CHECK(found.passed_over.empty(), "{} holds no sound checkpoint; {}", path.string(),
               found.passed_over[0]);
  return found;
} catch (const fs::filesystem_error& error) {
  Fail("cannot read {}: {}", error.path1().string(), error.code().message());
}

CheckpointRoot::CheckpointRoot(const fs::path& folder, const std::optional<Checkpoint>& resumed,
                               const comm::ProcessGroup& ranks)
    : run_id_(NewRunId()) {
  parallel::Together(ranks, [&] {
    try {
      folder_ = weakly_canonical(absolute(folder));
      INFINI_CHECK(!Checkpoint::IsAt(folder_),
                   "cannot save into {}: it is a checkpoint, not a folder of them", folder.string());
      if (ranks.rank() == 0) Claim(resumed);
    } catch (const fs::filesystem_error& error) {
      Fail("cannot save into {}: {}", folder.string(), error.code().message());
    }
  });
  parallel::Together(ranks, [&] {
    INFINI_CHECK(exists(folder_ / kLockFile),
                 "cannot save into {}: rank {} sees another folder there than rank 0", folder.string(),
                 ranks.rank());
  });
}

void CheckpointRoot::Claim(const std::optional<Checkpoint>& resumed) {
  CreateDurableFolder(folder_);
  Lock();
  Adopt(resumed);
  remove_all(folder_ / kPartialFolder);        // What a killed run left.
  create_directory(folder_ / kPartialFolder);  // Fails now if a save would.
  fs::remove(folder_ / kPartialFolder);
}

// The system lifts the lock however the process ends.
void CheckpointRoot::Lock() {
  lock_.reset(std::fopen((folder_ / kLockFile).c_str(), "ae"));
  if (lock_ != nullptr && flock(fileno(lock_.get()), LOCK_EX | LOCK_NB) == 0) return;
  const char* reason = errno == EWOULDBLOCK ? "another run is saving there" : std::strerror(errno);
  Fail("cannot save into {}: {}", folder_.string(), reason);
}

void CheckpointRoot::Adopt(const std::optional<Checkpoint>& resumed) {
  auto newer = ListSteps(folder_);
  if (newer.empty()) return;
  const auto own = resumed ? newer.find(resumed->progress().steps) : newer.end();
  INFINI_CHECK(own != newer.end() && equivalent(own->second, resumed->folder()),
               "{} holds checkpoints that this run did not resume from; load them, or save elsewhere",
               folder_.string());
  newer.erase(own, newer.end());
  for (const auto& [step, checkpoint] : newer) {
    INFINI_CHECK(IsDamaged(checkpoint),
                 "{} is newer than the checkpoint that this run resumed from; load it, or save elsewhere",
                 checkpoint.string());
  }
  for (const auto& [step, checkpoint] : newer) SetAside(checkpoint);
  run_id_ = resumed->run_id();
}

fs::path CheckpointRoot::FolderOf(int64_t step) const { return folder_ / StepName(step); }

void CheckpointRoot::Add(int64_t step, const std::function<void(const fs::path&)>& write,
                         const comm::ProcessGroup& ranks) const {
  const fs::path partial = folder_ / kPartialFolder;
  try {
    parallel::OnFirstRank(ranks, [&] {
      INFINI_CHECK(!exists(FolderOf(step)), "it exists already");
      create_directory(partial);
    });
    write(partial);
    parallel::OnFirstRank(ranks, [&] {
      fs::rename(partial, FolderOf(step));
      io::SyncFolder(folder_);
    });
  } catch (const std::exception& error) {
    std::error_code ignored;
    if (lock_) remove_all(partial, ignored);
    Fail("cannot save {}: {}", FolderOf(step).string(), error.what());
  }
}

bool CheckpointRoot::MayPrune(const fs::path& checkpoint) const try {
  const Manifest manifest = ReadManifest(checkpoint);
  const auto is_own = [&](const fs::directory_entry& entry) {
    const std::string name = entry.path().filename();
    return name == kManifestFile || manifest.files.contains(name) || name.starts_with('.');
  };
  return manifest.run_id == run_id_ && checkpoint == FolderOf(manifest.progress.steps) &&
         std::ranges::all_of(fs::directory_iterator(checkpoint), is_own);
} catch (const Error&) {
  return false;  // There is no telling whose it is.
}

void CheckpointRoot::Prune(int64_t keep, const std::set<fs::path>& in_use) const try {
  if (keep <= 0 || !lock_) return;
  for (const auto& [step, checkpoint] : ListSteps(folder_)) {
    if (!MayPrune(checkpoint) || keep-- > 0 || in_use.contains(checkpoint)) continue;
    fs::rename(checkpoint, folder_ / kPartialFolder);
    remove_all(folder_ / kPartialFolder);
  }
} catch (const fs::filesystem_error& error) {
  Fail("cannot prune {}: {}", error.path1().string(), error.code().message());
}

}  // namespace infini_train::train
