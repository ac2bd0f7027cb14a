#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <poll.h>
#include <sys/types.h>

#include "infini_train/comm/socket.h"
#include "tools/infini_run/output_relay.h"

namespace infini_train::launcher {

// How a rank or a job ended. Status 0 is success.
struct Outcome {
  int status = 0;
  std::string message;
};

// One process of the job, and with it everything that it starts. None of them outlives the launcher.
class Rank {
 public:
  using Variables = std::map<std::string, std::string>;

  // `variables` are added to the environment.
  Rank(int rank, const std::vector<std::string>& command, const Variables& variables);

  bool is_running() const { return pid_ > 0; }
  void Signal(int number) const;

  // What Update has to be called for, besides SIGCHLD.
  void AddRequests(std::vector<pollfd>& requests) const;
  // Relays output. Returns the outcome once, when the process has ended.
  std::optional<Outcome> Update();

 private:
  int rank_;
  pid_t pid_ = 0;
  comm::Descriptor lifeline_;
  std::vector<OutputRelay> output_;  // Standard output, then standard error.
};

// Call this first, and KillOrphans when no rank runs, to end what has left a rank's process group.
void AdoptOrphans();
void KillOrphans();

}  // namespace infini_train::launcher
