#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "infini_train/core/backend.h"
#include "infini_train/core/storage.h"

namespace infini_train {

// Work that launches the same kernels on the same tensors again and again, such as a training step. Its
// first run tunes the kernels. On a GPU a later run is recorded as a CUDA graph, and from then on Run
// replays that without calling the function, with the same results to the bit.
//
//   RepeatedWork step(device, [&] { ...; CopyInto(result, ...); });
//   for (...) { CopyInto(input, next); step.Run(); }
//
// So whatever changes between runs must be in tensors that outlive them, not in the function's C++
// variables. A function that waits for the device or copies from the host is simply called every time.
//
// A graph's temporaries stay in the allocator's cache, where other work may use them between runs. If it
// keeps any, or changes weights behind their mirror, the graph is recorded afresh.
class RepeatedWork {
 public:
  RepeatedWork(Device device, std::function<void()> work, bool allow_graph = true);

  void Run();
  bool has_graph() const { return graph_ != nullptr; }

  // Makes all graphs be recorded afresh. Moving, freezing or swapping a module's parts calls it.
  static void Invalidate();

  // For the core and back ends, about the run that is under way on this thread, if any.
  static bool IsTuning() { return running_ != nullptr && running_->runs_ == 0; }
  static bool IsRecording() { return running_ != nullptr && running_->recording_; }
  static void NoteUse(const std::shared_ptr<Storage>& storage, bool writes);
  // `copy` was worked out from `original` as that is now, and is being used in its place.
  static void NoteCopy(const std::shared_ptr<Storage>& original, const std::shared_ptr<Storage>& copy);
  static void NoteHostExchange();

 private:
  // A storage that the graph's kernels read or write.
  struct Use {
    std::weak_ptr<Storage> storage;
    CachingAllocator::Extent extent;
    bool written = false;
  };
  struct Kept {
    std::shared_ptr<Storage> storage;
    std::shared_ptr<Storage> mirror;  // If the graph relies on it being up to date.
    bool written;
  };
  // Unless the graph makes the copy itself, it holds only while the original is unchanged.
  struct Copy {
    std::weak_ptr<Storage> original, copy;
    uint64_t version;
  };

  void Call();
  void Record();
  bool IsReplayable() const;
  void Replay();

  static thread_local RepeatedWork* running_;

  const Device device_;
  const std::function<void()> work_;
  bool allow_graph_;
  int64_t runs_ = 0;
  bool stayed_on_device_ = false;  // Through the last call.
  bool recording_ = false;
  std::vector<Use> uses_;

  std::unique_ptr<Backend::Graph> graph_;
  uint64_t invalidations_before_ = 0;
  std::vector<Kept> kept_;
  std::vector<Copy> copies_;
  std::vector<CachingAllocator::Extent> temporaries_;
};

}  // namespace infini_train
