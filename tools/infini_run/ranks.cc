#include "tools/infini_run/ranks.h"

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <utility>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "infini_train/core/error.h"

namespace infini_train::launcher {
namespace {

using comm::Descriptor;

struct Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    INFINI_CHECK(pipe2(ends.data(), O_CLOEXEC) == 0, "cannot make a pipe: {}", std::strerror(errno));
    reader = Descriptor(ends[0]);
    writer = Descriptor(ends[1]);
  }

  Descriptor reader, writer;
};

// Has the kernel kill this process group once the pipe's other end closes, as it does however the launcher
// ends. PR_SET_PDEATHSIG reaches only this process, but holds even if it closes the pipe.
void TieToLauncher(int lifeline, pid_t launcher) {
  setpgid(0, 0);
  fcntl(lifeline, F_SETFD, 0);
  fcntl(lifeline, F_SETOWN, -getpid());
  fcntl(lifeline, F_SETSIG, SIGKILL);
  fcntl(lifeline, F_SETFL, O_ASYNC);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != launcher) _exit(1);
}

[[noreturn]] void Execute(std::vector<std::string> command) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  for (const int number : {SIGPIPE, SIGXFSZ, SIGINT}) std::signal(number, SIG_DFL);
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  execvp(arguments[0], arguments.data());
  fmt::print(stderr, "cannot run {}: {}\n", command[0], std::strerror(errno));
  _exit(2);
}

}  // namespace

Rank::Rank(int rank, const std::vector<std::string>& command, const Variables& variables) : rank_(rank) {
  Pipe output, errors, lifeline;
  const pid_t launcher = getpid();
  pid_ = fork();
  INFINI_CHECK(pid_ >= 0, "cannot start rank {}: {}", rank, std::strerror(errno));
  if (pid_ == 0) {
    TieToLauncher(lifeline.reader.number(), launcher);
    // Outside the terminal's foreground group, reading from it would stop the process.
    if (rank != 0 || isatty(STDIN_FILENO) != 0) dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(output.writer.number(), STDOUT_FILENO);
    dup2(errors.writer.number(), STDERR_FILENO);
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    Execute(command);
  }
  setpgid(pid_, pid_);  // Whichever of the two runs first.
  lifeline_ = std::move(lifeline.writer);
  const std::string mark = fmt::format("[rank {}] ", rank);
  output_.emplace_back(std::move(output.reader), STDOUT_FILENO, rank == 0 ? "" : mark);
  output_.emplace_back(std::move(errors.reader), STDERR_FILENO, mark);
}

void Rank::Signal(int number) const {
  if (is_running()) kill(-pid_, number);
}

void Rank::AddRequests(std::vector<pollfd>& requests) const {
  for (const OutputRelay& relay : output_) requests.push_back({relay.descriptor(), POLLIN});
}

std::optional<Outcome> Rank::Update() {
  for (OutputRelay& relay : output_) relay.Drain();
  siginfo_t end = {};
  if (!is_running() || waitid(P_PID, pid_, &end, WEXITED | WNOHANG) != 0 || end.si_pid == 0)
    return std::nullopt;
  pid_ = 0;
  for (OutputRelay& relay : output_) relay.Finish();
  if (end.si_code != CLD_EXITED) {
    return Outcome{128 + end.si_status, fmt::format("rank {} was ended by signal {} ({})", rank_,
                                                    end.si_status, strsignal(end.si_status))};
  }
  std::string_view words = output_[1].last_line();
  if (words.starts_with("error: ")) words.remove_prefix(7);
  return Outcome{end.si_status, fmt::format("rank {} exited with status {}{}{}", rank_, end.si_status,
                                            words.empty() ? "" : ": ", words)};
}

void AdoptOrphans() { prctl(PR_SET_CHILD_SUBREAPER, 1); }

void KillOrphans() {
  // Each one's own children become ours when it dies.
  for (pid_t orphan = 0;
       std::ifstream("/proc/thread-self/children") >> orphan && kill(orphan, SIGKILL) == 0;) {
    waitpid(orphan, nullptr, 0);
  }
}

}  // namespace infini_train::launcher
