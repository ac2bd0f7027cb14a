#include "infini_train/core/repeated_work.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <set>
#include <utility>

#include "infini_train/core/profiler.h"

namespace infini_train {
namespace {

std::atomic<uint64_t> invalidations = 0;

bool HasFreshMirror(Storage& storage) {
  return storage.mirror().storage && storage.mirror().version == storage.version();
}

}  // namespace

thread_local RepeatedWork* RepeatedWork::running_ = nullptr;

RepeatedWork::RepeatedWork(Device device, std::function<void()> work, bool allow_graph)
    : device_(device), work_(std::move(work)), allow_graph_(allow_graph && BackendOf(device).has_graphs()) {}

void RepeatedWork::Run() {
  if (running_ != nullptr) return work_();  // It becomes part of the outer work.
  const uint64_t count = invalidations;
  const bool is_invalid = std::exchange(invalidations_before_, count) != count;
  if (is_invalid || (graph_ && (!allow_graph_ || !IsReplayable()))) {
    graph_.reset();
    kept_.clear();
    stayed_on_device_ = false;  // A plain call first puts things such as mirrors right.
  }
  // A profiler wants to see each kernel.
  if (!allow_graph_ || !stayed_on_device_ || Profiler::IsWatching()) return Call();
  if (!graph_) Record();
  Replay();
}

void RepeatedWork::Call() {
  struct Running {
    explicit Running(RepeatedWork* work) { running_ = work; }
    ~Running() { running_ = nullptr; }
  } const running(this);
  stayed_on_device_ = true;
  work_();
  ++runs_;
}

void RepeatedWork::Record() {
  uses_.clear();
  copies_.clear();
  recording_ = true;
  try {
    graph_ = BackendOf(device_).Record(Stream::Current(device_), [&] { Call(); });
  } catch (...) {
    recording_ = stayed_on_device_ = false;
    throw;
  }
  recording_ = false;

  std::map<std::shared_ptr<Storage>, bool> written;
  std::set<CachingAllocator::Extent> temporaries;
  std::set<std::weak_ptr<Storage>, std::owner_less<>> seen;
  for (const Use& use : std::exchange(uses_, {})) {
    if (const std::shared_ptr<Storage> storage = use.storage.lock()) {
      written[storage] |= use.written;
    } else {
      // A temporary is written first. One that is read first came from the run before, in a C++ variable.
      if (seen.insert(use.storage).second && !use.written) allow_graph_ = false;
      temporaries.insert(use.extent);
    }
  }
  temporaries_.assign(temporaries.begin(), temporaries.end());
  for (const auto& [storage, is_written] : written) {
    kept_.push_back({storage, HasFreshMirror(*storage) ? storage->mirror().storage : nullptr, is_written});
  }
  std::erase_if(copies_,
                [&](const Copy& noted) { return noted.copy.expired() || written[noted.copy.lock()]; });
}

bool RepeatedWork::IsReplayable() const {
  const auto has_its_mirror = [](const Kept& kept) {
    return !kept.mirror || (HasFreshMirror(*kept.storage) && kept.storage->mirror().storage == kept.mirror);
  };
  const auto is_current = [](const Copy& copy) {
    const std::shared_ptr<Storage> original = copy.original.lock();
    return original && original->version() == copy.version;
  };
  return std::ranges::all_of(kept_, has_its_mirror) && std::ranges::all_of(copies_, is_current) &&
         CachingAllocator::Of(device_).AreFree(temporaries_);
}

void RepeatedWork::Replay() {
  graph_->Launch(Stream::Current(device_));
  for (const Kept& kept : kept_) {
    if (kept.written) kept.storage->mutable_data();  // Counts the write.
    if (kept.mirror) kept.storage->mirror().version = kept.storage->version();
  }
}

void RepeatedWork::Invalidate() {
  if (running_ == nullptr) ++invalidations;
}

void RepeatedWork::NoteUse(const std::shared_ptr<Storage>& storage, bool writes) {
  if (running_ == nullptr) return;
  if (storage->device() != running_->device_) NoteHostExchange();
  if (!IsRecording()) return;
  running_->uses_.push_back({storage, {storage->data(), storage->data() + storage->bytes()}, writes});
}

void RepeatedWork::NoteCopy(const std::shared_ptr<Storage>& original, const std::shared_ptr<Storage>& copy) {
  if (IsRecording()) running_->copies_.push_back({original, copy, original->version()});
}

void RepeatedWork::NoteHostExchange() {
  INFINI_CHECK(!IsRecording(),
               "repeated work began to exchange data with the host while it was being recorded");
  if (running_ != nullptr) running_->stayed_on_device_ = false;
}

}  // namespace infini_train
