#include "tools/infini_run/node.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <random>

#include <glog/logging.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "infini_train/comm/placement.h"
#include "infini_train/core/bytes.h"

namespace infini_train::launcher {
namespace {

using comm::Clock;
using comm::PeerError;
using std::chrono::seconds;

// After a failure, ranks have this long to end by themselves and say why; as long again after SIGTERM.
constexpr seconds kGrace(2);
constexpr seconds kLinkTimeout(5);

// Blocks the signals, to be read from the descriptor. One that was ignored, as under nohup, stays so.
comm::Descriptor WatchSignals() {
  std::signal(SIGCHLD, SIG_DFL);
  std::signal(SIGPIPE, SIG_IGN);
  sigset_t watched;
  sigemptyset(&watched);
  for (const int number : {SIGCHLD, SIGTERM, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2}) sigaddset(&watched, number);
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) {
    std::signal(SIGHUP, SIG_DFL);
    sigaddset(&watched, SIGHUP);
  }
  sigprocmask(SIG_BLOCK, &watched, nullptr);
  return comm::Descriptor(signalfd(-1, &watched, SFD_NONBLOCK | SFD_CLOEXEC));
}

}  // namespace

Node::Node(Job job) : job_(std::move(job)) {
  // Also for one node, so that a wrong endpoint is one message and not a failure of every rank.
  comm::Socket listener = is_first() ? comm::Socket::Listen(job_.nodes.endpoint) : comm::Socket();
  if (is_first()) job_.nodes.endpoint.port = listener.local_endpoint().port;
  links_ = comm::Meet(job_.nodes, std::move(listener));
  signals_ = WatchSignals();
  AdoptOrphans();
}

Outcome Node::Run() {
  if (is_first()) {
    std::random_device entropy;
    Start(0, fmt::format("{:08x}{:08x}{:08x}{:08x}", entropy(), entropy(), entropy(), entropy()));
  }
  while (!end_) {
    AwaitEvents();
    if (HasRunningRanks()) continue;
    if (!std::exchange(is_done_, true)) {
      KillOrphans();
      if (!is_first()) Tell({Message::kDone});
    }
    Conclude();
  }
  return *end_;
}

bool Node::HasRunningRanks() const { return std::ranges::any_of(ranks_, &Rank::is_running); }

void Node::Start(int restarts, const std::string& job_id) {
  LOG_IF(WARNING, restarts > 0) << cause_.message << "; restart " << restarts;
  if (is_first()) Tell({Message::kStart, {restarts, job_id}});
  restarts_ = restarts;
  job_id_ = job_id;
  ranks_.clear();
  is_done_ = false;
  link_is_done_.assign(links_.size(), false);
  cause_ = {};
  escalation_.reset();
  escalations_ = 0;

  const int local_size = job_.ranks_per_node;
  setenv("OMP_NUM_THREADS", std::to_string(std::max(1, comm::AvailableCores() / local_size)).c_str(), 0);
  unsetenv("TORCHELASTIC_USE_AGENT_STORE");
  for (int local = 0; local < local_size; ++local) {
    const int rank = job_.nodes.member * local_size + local;
    ranks_.emplace_back(rank, job_.command,
                        Rank::Variables{{"RANK", std::to_string(rank)},
                                        {"WORLD_SIZE", std::to_string(job_.nodes.size * local_size)},
                                        {"LOCAL_RANK", std::to_string(local)},
                                        {"LOCAL_WORLD_SIZE", std::to_string(local_size)},
                                        {"GROUP_RANK", std::to_string(job_.nodes.member)},
                                        {"MASTER_ADDR", job_.nodes.endpoint.host},
                                        {"MASTER_PORT", std::to_string(job_.nodes.endpoint.port)},
                                        {"TORCHELASTIC_RUN_ID", job_id},
                                        {"TORCHELASTIC_RESTART_COUNT", std::to_string(restarts)}});
  }
  if (stop_signal_ != 0) {
    for (const Rank& rank : ranks_) rank.Signal(stop_signal_);
  }
}

// With none of this node's ranks left.
void Node::Conclude() {
  if (!is_first()) {
    if (!end_ && !links_[0].is_open()) end_ = cause_;
    return;
  }
  for (size_t i = 0; i < links_.size(); ++i) {
    if (links_[i].is_open() && !link_is_done_[i]) return;
  }
  if (cause_.status != 0 && may_restart_ && restarts_ < job_.max_restarts)
    return Start(restarts_ + 1, job_id_);
  Tell({Message::kEnd, cause_});
  end_ = cause_;
}

void Node::AwaitEvents() {
  std::vector<pollfd> requests = {{signals_.number(), POLLIN}};
  for (const comm::Socket& link : links_) requests.push_back({link.number(), POLLIN});
  for (const Rank& rank : ranks_) rank.AddRequests(requests);
  poll(requests.data(), requests.size(), escalation_ ? comm::MillisecondsUntil(*escalation_) : -1);

  for (signalfd_siginfo signal = {}; read(signals_.number(), &signal, sizeof(signal)) > 0;) {
    OnSignal(signal.ssi_signo);
  }
  for (Rank& rank : ranks_) {
    if (const auto outcome = rank.Update()) OnRankEnded(*outcome);
  }
  for (size_t i = 0; i < links_.size(); ++i) {
    if (requests[i + 1].revents != 0) OnMessage(i);
  }
  if (escalation_ && Clock::now() >= *escalation_) Escalate();
}

void Node::OnSignal(int number) {
  if (number == SIGCHLD) return;
  if (number == SIGUSR1 || number == SIGUSR2) {
    for (const Rank& rank : ranks_) rank.Signal(number);
    return;
  }
  // `timeout` and some schedulers send one request twice in a row.
  if (first_signal_ && Clock::now() < *first_signal_ + std::chrono::milliseconds(500)) return;
  if (first_signal_) number = SIGKILL;
  first_signal_ = first_signal_.value_or(Clock::now());
  Tell({Message::kSignal, {number}});
  Stop(number);
}

// Ranks may take their time to save.
void Node::Stop(int signal_number) {
  may_restart_ = false;
  if (std::exchange(stop_signal_, signal_number) == signal_number) return;
  for (const Rank& rank : ranks_) rank.Signal(signal_number);
}

void Node::OnRankEnded(const Outcome& outcome) {
  if (outcome.status == 0 || escalations_ > 0) return;
  Tell({Message::kFailure, outcome});
  OnFailure(outcome);
}

void Node::OnFailure(const Outcome& failure) {
  // A rank may report the loss of another before that one has finished exiting.
  if (cause_.status == 0 || (cause_.status == PeerError::kExitStatus && failure.status != cause_.status)) {
    cause_ = failure;
  }
  const bool was_asked_for = stop_signal_ != 0 && failure.status == 128 + stop_signal_;
  if (!was_asked_for && !escalation_ && escalations_ == 0) escalation_ = Clock::now() + kGrace;
}

void Node::Escalate() {
  const bool is_last = ++escalations_ == 2;
  for (const Rank& rank : ranks_) rank.Signal(is_last ? SIGKILL : SIGTERM);
  escalation_ = is_last ? std::nullopt : std::optional(Clock::now() + kGrace);
}

// A message is its kind, its status and its text.
void Node::Tell(const Message& message, std::optional<size_t> except_link) {
  const std::string bytes = BytesOf(message.kind) + BytesOf(message.content.status) + message.content.message;
  for (size_t i = 0; i < links_.size(); ++i) {
    if (i == except_link || !links_[i].is_open()) continue;
    try {
      links_[i].WriteMessage(bytes, Clock::now() + kLinkTimeout);
    } catch (const PeerError&) {
      shutdown(links_[i].number(), SHUT_RDWR);  // The next read reports it.
    }
  }
}

void Node::OnMessage(size_t link) {
  Message message = {Message::kFailure};
  try {
    const std::string bytes = links_[link].ReadMessage(Clock::now() + kLinkTimeout);
    constexpr size_t kHeader = sizeof(message.kind) + sizeof(message.content.status);
    if (bytes.size() < kHeader) throw PeerError("it sent nonsense");
    message.kind = static_cast<Message::Kind>(bytes[0]);
    std::memcpy(&message.content.status, &bytes[1], sizeof(message.content.status));
    message.content.message = bytes.substr(kHeader);
  } catch (const PeerError& error) {
    links_[link] = comm::Socket();
    may_restart_ = false;
    message.content = {
        1, fmt::format("lost the launcher of node {}: {}", is_first() ? link + 1 : 0, error.what())};
  }

  switch (message.kind) {
    case Message::kStart:
      return Start(message.content.status, message.content.message);
    case Message::kFailure:
      Tell(message, link);
      return OnFailure(message.content);
    case Message::kSignal:
      Tell(message, link);
      return Stop(message.content.status);
    case Message::kDone:
      link_is_done_[link] = true;
      return;
    case Message::kEnd:
      end_ = message.content;
      return;
  }
}

}  // namespace infini_train::launcher
