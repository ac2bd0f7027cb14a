#include "infini_train/core/profiler.h"

#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "infini_train/core/backend.h"
#include "infini_train/core/error.h"

namespace infini_train {
namespace {

struct ThreadProfile {
  Profiler* profiler = nullptr;
  ProfileScope::Path scope = nullptr;
  bool backward = false;
  bool in_kernel = false;
};

thread_local ThreadProfile thread_profile;

ProfileScope::Path InternPath(std::string path) {
  static auto* const paths = new std::set<std::string>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  return &*paths->insert(std::move(path)).first;
}

}  // namespace

struct Profiler::Entry {
  KernelRecord record;
  Device device;
  Backend::Timestamp begin, end;
};

thread_local int Profiler::watchers_ = INFINI_TRAIN_PROFILE_MODE;

Profiler::Profiler() {
  INFINI_CHECK(thread_profile.profiler == nullptr, "this thread already has a profiler");
  thread_profile.profiler = this;
  ++watchers_;
}

Profiler::~Profiler() {
  thread_profile.profiler = nullptr;
  --watchers_;
}

std::vector<KernelRecord> Profiler::Records() const {
  std::vector<KernelRecord> records;
  std::map<Device, Backend::Timestamp> origins;
  for (const Entry& entry : entries_) {
    Backend& backend = BackendOf(entry.device);
    KernelRecord& record = records.emplace_back(entry.record);
    record.start =
        backend.SecondsBetween(origins.try_emplace(entry.device, entry.begin).first->second, entry.begin);
    record.seconds = backend.SecondsBetween(entry.begin, entry.end);
  }
  return records;
}

Profiler::Span::Span(Device device, std::string_view name, Work work)
    : device_(device), is_timed_(thread_profile.profiler != nullptr && !thread_profile.in_kernel) {
  const std::string scope = thread_profile.scope != nullptr ? *thread_profile.scope : "";
  Backend& backend = BackendOf(device);
  backend.PushRange(
      fmt::format("{}{}: {} {}", scope, thread_profile.backward ? " backward" : "", name, work.detail));
  if (!is_timed_) return;
  thread_profile.in_kernel = true;
  thread_profile.profiler->entries_.push_back({.record = {.name = std::string(name),
                                                          .scope = scope,
                                                          .backward = thread_profile.backward,
                                                          .work = std::move(work)},
                                               .device = device,
                                               .begin = backend.Now(Stream::Current(device))});
}

Profiler::Span::~Span() {
  Backend& backend = BackendOf(device_);
  if (is_timed_) {
    thread_profile.profiler->entries_.back().end = backend.Now(Stream::Current(device_));
    thread_profile.in_kernel = false;
  }
  backend.PopRange();
}

ProfileScope::Path ProfileScope::Current() { return thread_profile.scope; }

ProfileScope::ProfileScope(std::string_view name)
    : outer_(Current()), was_backward_(thread_profile.backward) {
  if (!Profiler::IsWatching()) return;
  thread_profile.scope =
      InternPath(outer_ != nullptr ? fmt::format("{}.{}", *outer_, name) : std::string(name));
}

ProfileScope::ProfileScope(Path path)
    : outer_(std::exchange(thread_profile.scope, path)),
      was_backward_(std::exchange(thread_profile.backward, true)) {}

ProfileScope::~ProfileScope() {
  thread_profile.scope = outer_;
  thread_profile.backward = was_backward_;
}

}  // namespace infini_train
