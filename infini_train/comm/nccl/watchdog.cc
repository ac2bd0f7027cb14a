#include "infini_train/comm/nccl/watchdog.h"

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "infini_train/kernels/cuda/runtime.h"

namespace infini_train::comm {

Watchdog::Watch::Watch(std::string_view name, Clock::time_point deadline) : name_(name), deadline_(deadline) {
  INFINI_CUDA_CHECK(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming));
}

void Watchdog::Watch::EndAt(cudaStream_t stream) {
  INFINI_CUDA_CHECK(cudaEventRecord(event_, stream));
  is_recorded_ = true;
}

Watchdog::Watchdog(Device device, Timeout timeout, std::function<std::string()> failure)
    : device_(device),
      timeout_(timeout),
      failure_(std::move(failure)),
      thread_([this](const std::stop_token& stop) { Patrol(stop); }) {}

std::shared_ptr<Watchdog::Watch> Watchdog::Begin(std::string_view name) {
  auto watch = std::make_shared<Watch>(name, Clock::now() + timeout_);
  const std::lock_guard lock(mutex_);
  watches_.push_back(watch);
  return watch;
}

void Watchdog::Patrol(const std::stop_token& stop) {
  cudaSetDevice(device_.index);
  std::condition_variable_any alarm;
  std::unique_lock lock(mutex_);
  while (!alarm.wait_for(lock, stop, std::chrono::milliseconds(100), [&] { return stop.stop_requested(); })) {
    // An error of CUDA's own reaches the rank by its next call.
    while (!watches_.empty() && watches_[0]->is_recorded_ &&
           cudaEventQuery(watches_[0]->event_) != cudaErrorNotReady) {
      watches_.pop_front();
    }
    if (watches_.empty()) continue;
    const Watch& oldest = *watches_[0];
    const std::string failure = Clock::now() > oldest.deadline_
                                    ? fmt::format("NCCL waited for {:g} s", timeout_.count() / 1e3)
                                    : failure_();
    if (failure.empty()) continue;
    fmt::print(stderr, "error: [{}] another rank failed or did not answer in time: {}\n", oldest.name_,
               failure);
    std::fflush(stdout);
    std::_Exit(PeerError::kExitStatus);
  }
}

}  // namespace infini_train::comm
