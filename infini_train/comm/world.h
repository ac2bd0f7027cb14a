#pragma once

#include <functional>
#include <string>

#include "infini_train/comm/process_group.h"

namespace infini_train::comm {

inline constexpr int kMaxRanks = 1024;

struct WorldOptions {
  // As for Device::Parse. With "cuda", or "auto" where there is a GPU, a machine's ranks take its GPUs in
  // turn.
  std::string device = "auto";
  // The ranks in this process.
  int threads = 1;
  // How long to wait for the others to join, and for any one operation.
  double timeout_seconds = 600;
};

// Joins the job that infini_run, torchrun, mpirun or srun started, and runs `body` once for each of this
// process's ranks, with the group of all ranks. Without a launcher, the job is this process alone. A lone
// rank runs on the calling thread. CPU threads are divided among the ranks that share cores.
//
// Returns once every rank of the job has finished. If a rank throws, the others' operations fail, and the
// first cause is thrown from here. No group may outlive `body`.
void RunRanks(const WorldOptions& options, const std::function<void(const ProcessGroup& world)>& body);

// How often the launcher has restarted this job after a failure. A restarted program should resume.
int RestartCount();
// The same for all ranks and restarts of one launch. Empty unless infini_run or torchrun has named the job.
std::string JobId();

}  // namespace infini_train::comm
