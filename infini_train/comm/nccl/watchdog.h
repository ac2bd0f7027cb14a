#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include <cuda_runtime_api.h>

#include "infini_train/comm/transport.h"

namespace infini_train::comm {

// Ends the process when an NCCL operation fails or overruns. Nothing gentler is safe: by then the host has
// queued later kernels, or is waiting for them, and they would compute on what never arrived.
class Watchdog {
 public:
  // An operation, from before the host calls NCCL, which may block, until the GPU has done it.
  class Watch {
   public:
    Watch(std::string_view name, Clock::time_point deadline);
    ~Watch() { cudaEventDestroy(event_); }
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;

    // The operation is done when `stream` gets to this point.
    void EndAt(cudaStream_t stream);
    cudaEvent_t event() const { return event_; }

   private:
    friend Watchdog;

    const std::string_view name_;
    const Clock::time_point deadline_;
    cudaEvent_t event_ = nullptr;
    std::atomic<bool> is_recorded_ = false;
  };

  // `failure` says what has gone wrong in the background, or nothing.
  Watchdog(Device device, Timeout timeout, std::function<std::string()> failure);

  // The device must be current.
  std::shared_ptr<Watch> Begin(std::string_view name);

 private:
  void Patrol(const std::stop_token& stop);

  const Device device_;
  const Timeout timeout_;
  const std::function<std::string()> failure_;
  std::mutex mutex_;
  std::deque<std::shared_ptr<Watch>> watches_;
  std::jthread thread_;
};

}  // namespace infini_train::comm
