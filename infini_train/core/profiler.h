#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "infini_train/core/device.h"

namespace infini_train {

// The least that a kernel call must do, from which the profile gives its achieved rate.
struct Work {
  double flops = 0;
  double bytes = 0;
  std::string detail;  // Tells calls of one kernel apart, such as a product's sizes.
};

struct KernelRecord {
  std::string name;
  std::string scope;  // The innermost ProfileScope's dotted path.
  bool backward = false;
  double start = 0;  // In seconds of the device's time, from the first kernel.
  double seconds = 0;
  Work work;
};

// Times each kernel that its thread runs while it lives, and marks kernels and scopes as NVTX ranges. A
// kernel that another calls counts as part of that one.
class Profiler {
 public:
  Profiler();
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  // Waits for the device, and returns the kernels so far.
  std::vector<KernelRecord> Records() const;

  // Whether kernels and scopes should announce themselves: under a Profiler, and always in a PROFILE_MODE
  // build.
  static bool IsWatching() { return watchers_ > 0; }

  // Brackets a kernel call.
  class Span {
   public:
    Span(Device device, std::string_view name, Work work);
    ~Span();
    Span(const Span&) = delete;
    Span& operator=(const Span&) = delete;

   private:
    Device device_;
    bool is_timed_;
  };

 private:
  struct Entry;

  static thread_local int watchers_;
  std::vector<Entry> entries_;
};

// Names a stretch of work, such as a module's forward pass. Scopes nest, and the engine runs each backward
// closure in the scope that recorded it.
class ProfileScope {
 public:
  // Lasts as long as the process. Null outside any scope, or while nothing is watching.
  using Path = const std::string*;
  static Path Current();

  explicit ProfileScope(std::string_view name);
  // Re-enters a scope for its backward pass.
  explicit ProfileScope(Path path);
  ~ProfileScope();
  ProfileScope(const ProfileScope&) = delete;
  ProfileScope& operator=(const ProfileScope&) = delete;

 private:
  Path outer_;
  bool was_backward_;
};

}  // namespace infini_train
