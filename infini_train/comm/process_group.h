#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "infini_train/core/tensor.h"

namespace infini_train::comm {

class Pending;
struct Transports;

// Another rank died, failed or did not answer in time. The cause is in that rank's output.
class PeerError : public Error {
 public:
  using Error::Error;

  // A program that ends with this status tells infini_run to look for the cause in another rank.
  static constexpr int kExitStatus = 3;
};

// What kMax and kMin make of a NaN depends on the transport.
enum class Reduction : uint8_t { kSum, kMax, kMin };

// An operation under way. It keeps its tensors alive; leave their values alone until Wait.
class [[nodiscard]] Work {
 public:
  Work();  // Already done.
  explicit Work(std::unique_ptr<Pending> pending);
  Work(Work&& other) noexcept;
  Work& operator=(Work&& other) noexcept;
  // Waits too, unless an exception is on its way, but leaves an error for the group's next operation.
  ~Work();

  // On the CPU, blocks until the operation is done, and throws PeerError if it failed or timed out. On a GPU,
  // only holds back the current stream; a failure or timeout there ends the process with a message.
  void Wait();

 private:
  std::unique_ptr<Pending> pending_;
};

// A tensor on its way to or from a rank of the group.
struct Transfer {
  Tensor tensor;
  int peer = 0;
};

// A handle to a set of ranks that communicate. RunRanks in world.h gives each rank the group of all.
//
// Every rank must start the same collectives in the same order. A group runs its operations one after
// another, beside the rank's computation: on a thread of its own for CPU tensors (Gloo or MPI), and on a
// stream of its own, after the work now on the current stream, for GPU tensors (NCCL). A group of GPU ranks
// takes both kinds. Different groups run side by side. Tensors are contiguous and of any dtype; only their
// sizes matter, not their shapes. Autograd sees nothing here, and RepeatedWork records none of it as a graph.
class ProcessGroup {
 public:
  // A group of this rank alone, whose collectives are copies or nothing.
  explicit ProcessGroup(Device device = {});
  ProcessGroup(int rank, int size, Device device, std::shared_ptr<Transports> transports);

  int rank() const { return rank_; }
  int size() const { return size_; }
  // Where this rank computes.
  Device device() const { return device_; }

  // Collective, and blocks. The ranks that pass the same `color` form a group, in their present order, which
  // lasts as long as the job.
  ProcessGroup Split(int color) const;
  // This group for CPU tensors only. Those split from it take nothing from a GPU.
  ProcessGroup OnCpu() const { return {rank_, size_, Device::Cpu(), transports_}; }

  Work AllReduce(const Tensor& x, Reduction reduction = Reduction::kSum) const;
  // Changes only the root's `x`.
  Work Reduce(const Tensor& x, int root, Reduction reduction = Reduction::kSum) const;
  Work Broadcast(const Tensor& x, int root) const;

  // `whole` is size() equal parts, one for each rank. `part` is other memory, or exactly this rank's part of
  // `whole`. ReduceScatter changes nothing but `part`.
  Work AllGather(const Tensor& whole, const Tensor& part) const;
  Work ReduceScatter(const Tensor& part, const Tensor& whole, Reduction reduction = Reduction::kSum) const;
  // Part j of rank i's `in` becomes part i of rank j's `out`, which is other memory.
  Work AllToAll(const Tensor& out, const Tensor& in) const;

  // Only the ranks named take part. Transfers between two ranks match in order. A send may hold up the
  // group's later operations until it is received, so two ranks that both Send first deadlock; those within
  // one Exchange proceed together and cannot.
  Work Exchange(const std::vector<Transfer>& sends, const std::vector<Transfer>& receives) const;
  Work Send(const Tensor& x, int peer) const { return Exchange({{x, peer}}, {}); }
  Work Receive(const Tensor& x, int peer) const { return Exchange({}, {{x, peer}}); }

  // These block the host until every rank has called them. They do not wait for a GPU.
  void Barrier() const;
  // Each rank's bytes, of any length, in order of rank.
  std::vector<std::string> AllGatherBytes(const std::string& bytes) const;

 private:
  template <typename Call>
  Work Start(std::string_view name, std::vector<Tensor> tensors, const Call& call) const;
  void CheckTensor(std::string_view name, const Tensor& x) const;
  void CheckParts(std::string_view name, const Tensor& whole, const Tensor& part) const;
  void CheckRank(std::string_view name, int rank) const;

  int rank_ = 0;
  int size_ = 1;
  Device device_;
  std::shared_ptr<Transports> transports_;  // Null for one rank.
};

}  // namespace infini_train::comm
