#include "example/common/stop_signals.h"

#include <atomic>
#include <csignal>

#include "infini_train/parallel/agreement.h"

namespace infini_train::example {
namespace {

std::atomic<int> received_signal = 0;

void HandleStopSignals(void (*handler)(int)) {
  for (const int number : {SIGTERM, SIGINT}) std::signal(number, handler);
}

}  // namespace

void DeferStopSignals() {
  HandleStopSignals([](int number) { received_signal = number; });
  std::signal(SIGPIPE, SIG_IGN);  // Ctrl-C also ends a `tee` that reads the log.
}

void AllowStopSignals() {
  if (received_signal == 0) HandleStopSignals(SIG_DFL);
}

int StopSignal() { return received_signal; }

bool AgreeToStop(const comm::ProcessGroup& world) {
  const int number = parallel::Combine(world, received_signal, comm::Reduction::kMax);
  if (number != 0) received_signal = number;
  return number != 0;
}

}  // namespace infini_train::example
