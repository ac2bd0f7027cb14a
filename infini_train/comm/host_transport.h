#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>

#include "infini_train/comm/transport.h"

namespace infini_train::comm {

// A transport for CPU tensors, whose collectives block. A thread runs them in order. After one has failed,
// all later ones do.
class HostTransport : public Transport, public std::enable_shared_from_this<HostTransport> {
 public:
  std::unique_ptr<Pending> Start(Operation operation) final;
  void Close(bool failed) final;

  // Collective. The new group has the `size` ranks of this `color`, and `share` is among those.
  virtual std::shared_ptr<HostTransport> Split(int color, int rank, int size, const ShareBytes& share) = 0;

 protected:
  virtual void Disconnect(bool failed) = 0;

 private:
  struct Task {
    Operation operation;
    std::promise<void> done;
  };

  void Serve();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  bool closed_ = false;
  std::thread thread_;
};

using ReducibleTypes = TypeList<uint8_t, int32_t, int64_t, Float16, BFloat16, float, double>;

// out[i] = a[i] combined with b[i]. Neither Gloo nor MPI knows the 16-bit floats.
using Reducer = void (*)(void* out, const void* a, const void* b, size_t count);
Reducer ReducerFor(DType dtype, Reduction reduction);

}  // namespace infini_train::comm
