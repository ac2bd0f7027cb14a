#include "infini_train/core/progress.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <ostream>
#include <utility>

#include <fmt/format.h>

namespace infini_train {
namespace {

struct {
  std::mutex mutex;  // Also guards the meters.
  std::ostream* out = nullptr;
  ProgressMeter::Seconds patience{0};
  std::chrono::steady_clock::time_point last_line;
} progress_display;

}  // namespace

void ShowProgress(std::ostream* out, ProgressMeter::Seconds patience) {
  const std::lock_guard lock(progress_display.mutex);
  progress_display.out = out;
  progress_display.patience = patience;
}

ProgressMeter::ProgressMeter(std::string what, int64_t total, std::string_view unit)
    : what_(std::move(what)), total_(total), unit_(unit) {}

void ProgressMeter::Advance(int64_t amount) {
  constexpr Seconds kLongestSilence = std::chrono::minutes(1);
  auto& [mutex, out, patience, last_line] = progress_display;
  const std::lock_guard lock(mutex);
  done_ += amount;
  const auto now = std::chrono::steady_clock::now();
  const Seconds elapsed = now - start_;
  const Seconds pause = std::max(patience, std::min(last_report_ / 8, kLongestSilence));
  if (out == nullptr || done_ == 0 || done_ == total_ || elapsed < last_report_ + pause) return;
  last_report_ = elapsed;
  if (now - last_line < patience / 2) return;  // Ranks that are threads would each say the same.
  last_line = now;
  *out << Describe(elapsed) << std::flush;
}

std::string ProgressMeter::Describe(Seconds elapsed) const {
  const int shift = unit_.empty() ? 20 : 0;
  const std::string unit = unit_.empty() ? "MiB" : unit_;
  if (done_ > total_) return fmt::format("{}: {} {} so far\n", what_, done_ >> shift, unit);
  return fmt::format("{}: {} of {} {} ({}%), {} left\n", what_, done_ >> shift, total_ >> shift, unit,
                     100 * done_ / total_, AsClock(elapsed.count() * (total_ - done_) / done_));
}

std::string AsClock(double seconds) {
  const auto whole = std::llround(seconds);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace infini_train
