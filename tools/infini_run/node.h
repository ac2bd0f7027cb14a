#pragma once

#include <optional>
#include <string>
#include <vector>

#include "infini_train/comm/rendezvous.h"
#include "tools/infini_run/ranks.h"

namespace infini_train::launcher {

struct Job {
  comm::Meeting nodes;
  int ranks_per_node = 1;
  int max_restarts = 0;
  std::vector<std::string> command;
};

// One launcher's part in a job. Each runs its own ranks. They keep a link to node 0, which passes on failures
// and signals, names the cause once all ranks have ended, and decides whether to start again.
class Node {
 public:
  // Waits for the other nodes.
  explicit Node(Job job);

  Outcome Run();

 private:
  struct Message {
    enum Kind : uint8_t {
      kStart,    // From node 0: the job's id, and as the status the number of restarts.
      kFailure,  // In either direction, as soon as a rank fails.
      kSignal,   // In either direction: its number.
      kDone,     // To node 0: all of a node's ranks have ended.
      kEnd,      // From node 0: the job's outcome.
    };
    Kind kind;
    Outcome content;
  };

  bool is_first() const { return job_.nodes.member == 0; }
  bool HasRunningRanks() const;

  void Start(int restarts, const std::string& job_id);
  void Conclude();

  void AwaitEvents();
  void OnSignal(int number);
  void OnRankEnded(const Outcome& outcome);
  void OnMessage(size_t link);
  void OnFailure(const Outcome& failure);
  void Stop(int signal_number);
  void Escalate();
  void Tell(const Message& message, std::optional<size_t> except_link = {});

  Job job_;
  std::vector<comm::Socket> links_;  // Closed once their node is lost.
  comm::Descriptor signals_;
  std::string job_id_;
  int restarts_ = 0;
  bool may_restart_ = true;
  int stop_signal_ = 0;
  std::optional<comm::Deadline> first_signal_;  // When this launcher itself was told to stop.
  std::optional<Outcome> end_;

  // Of the present attempt.
  std::vector<Rank> ranks_;
  bool is_done_ = true;
  std::vector<bool> link_is_done_;
  Outcome cause_;
  std::optional<comm::Deadline> escalation_;
  int escalations_ = 0;
};

}  // namespace infini_train::launcher
