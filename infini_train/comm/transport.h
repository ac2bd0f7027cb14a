#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "infini_train/comm/process_group.h"

// What a ProcessGroup needs from a library of collectives.
namespace infini_train::comm {

using Clock = std::chrono::steady_clock;
using Timeout = std::chrono::milliseconds;

// Each rank's bytes, in order of rank. A new transport's ranks find each other through one.
using ShareBytes = std::function<std::vector<std::string>(const std::string& mine)>;

// A contiguous tensor's memory. Never empty.
struct Buffer {
  std::byte* data = nullptr;
  int64_t count = 0;
  DType dtype = DType::kUInt8;
  int peer = 0;  // In an exchange.

  int64_t bytes() const { return count * SizeOf(dtype); }
};

class Pending {
 public:
  virtual ~Pending() = default;
  virtual void Wait() = 0;
};

class Transport {
 public:
  struct Operation {
    std::string_view name;
    std::vector<Tensor> tensors;
    std::function<void()> call;  // Of one of the collectives below.
  };

  virtual ~Transport() = default;

  // Runs the operation after the earlier ones, and keeps its tensors until it is done.
  virtual std::unique_ptr<Pending> Start(Operation operation) = 0;
  // Ends the transport: in good order once all ranks are done with it, or else at once.
  virtual void Close(bool failed) = 0;

  // As in ProcessGroup, which has checked the arguments.
  virtual void AllReduce(Buffer x, Reduction reduction) = 0;
  virtual void Reduce(Buffer x, int root, Reduction reduction) = 0;
  virtual void Broadcast(Buffer x, int root) = 0;
  virtual void AllGather(Buffer whole, Buffer part) = 0;
  virtual void ReduceScatter(Buffer part, Buffer whole, Reduction reduction) = 0;
  virtual void AllToAll(Buffer out, Buffer in) = 0;
  virtual void Exchange(const std::vector<Buffer>& sends, const std::vector<Buffer>& receives) = 0;
};

class HostTransport;

// A group's transports, and those of the groups split from it.
struct Transports {
  Timeout timeout{};
  std::shared_ptr<HostTransport> host;
  std::shared_ptr<Transport> gpu;
  std::vector<std::shared_ptr<Transports>> subgroups;

  // Collective. Adds a transport for the tensors on the device of `group`, if that is not the CPU.
  void ConnectDevices(const ProcessGroup& group);
  void Close(bool failed);
};

}  // namespace infini_train::comm
