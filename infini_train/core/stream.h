#pragma once

#include "infini_train/core/device.h"

namespace infini_train {

// An ordered queue of work on a device. Kernels run on the calling thread's current stream.
//
// Note [Streams and memory]: freed memory is reused only on the stream that allocated it, which makes
// reuse safe without waiting. To use a tensor on another stream, order the two with WaitFor, and keep
// the tensor alive until its own stream has waited for that use.
struct Stream {
  Device device;
  void* handle = nullptr;  // The back end's own, such as a cudaStream_t.

  // A new stream, which lasts as long as the process.
  static Stream Create(Device device);
  static Stream Current(Device device);

  // Blocks the host until the work queued so far is done.
  void Synchronize() const;
  // Holds back this stream's later work until the work now queued on `other` is done.
  void WaitFor(Stream other) const;

  auto operator<=>(const Stream&) const = default;
};

// Makes `stream` the current one of its device within a scope.
class StreamGuard {
 public:
  explicit StreamGuard(Stream stream);
  ~StreamGuard();
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;
};

inline void Synchronize(Device device) { Stream::Current(device).Synchronize(); }

}  // namespace infini_train
