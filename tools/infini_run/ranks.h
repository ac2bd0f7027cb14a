#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <poll.h>
#include <sys/types.h>

#include "infini_train/comm/socket.h"

namespace infini_train::launcher {

// How a rank or a job ended. Status 0 is success.
struct Outcome {
  int status = 0;
  std::string message;
};

// Passes a rank's output on in whole lines, so that those of different ranks never mix.
class OutputRelay {
 public:
  OutputRelay(comm::Descriptor pipe, int destination, std::string mark);

  int descriptor() const { return pipe_.number(); }
  const std::string& last_line() const { return last_line_; }

  // Takes what the pipe holds now.
  void Drain();
  // Also passes on a line without an end.
  void Finish();

 private:
  void Emit(std::string_view lines);

  comm::Descriptor pipe_;
  int destination_;
  std::string mark_;
  std::string unfinished_;
  std::string last_line_;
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
