#pragma once

#include <chrono>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>

namespace infini_train {

// How far a piece of work has come. Reports are whole lines, which read the same in a log as on a terminal,
// and grow rarer as the work goes on:
//
//   tokenizing: 412 of 1100 MiB (37%), 0:00:12 left
class ProgressMeter {
 public:
  using Seconds = std::chrono::duration<double>;

  // Without a `unit`, amounts are bytes. A `total` of 0 is unknown.
  ProgressMeter(std::string what, int64_t total, std::string_view unit = {});

  // Threads may share a meter.
  void Advance(int64_t amount);

 private:
  std::string Describe(Seconds elapsed) const;

  std::string what_;
  int64_t total_;
  std::string unit_;
  int64_t done_ = 0;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  Seconds last_report_{0};
};

// From now on, work that takes longer than `patience` reports to `out`. It starts as null, which is silence.
void ShowProgress(std::ostream* out, ProgressMeter::Seconds patience = std::chrono::seconds(2));

// As hours:minutes:seconds.
std::string AsClock(double seconds);

}  // namespace infini_train
