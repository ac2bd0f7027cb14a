#include "infini_train/train/profile_report.h"

#include <algorithm>
#include <map>
#include <utility>

#include <nlohmann/json.hpp>

#include "infini_train/core/error.h"
#include "infini_train/io/file.h"

namespace infini_train::train {
namespace {

std::string KernelLabel(const KernelRecord& record) {
  return record.work.detail.empty() ? record.name : record.name + " " + record.work.detail;
}

std::string ScopeLabel(const KernelRecord& record) {
  return (record.scope.empty() ? "(outside any module)" : record.scope) +
         (record.backward ? " backward" : "");
}

std::string ModuleLabel(const KernelRecord& record) {
  std::string label;
  for (const char c : ScopeLabel(record)) {
    const bool in_index =
        c >= '0' && c <= '9' && (label.empty() || label.back() == '.' || label.back() == '*');
    if (!in_index || !label.ends_with('*')) label += in_index ? '*' : c;
  }
  return label;
}

std::string ProfileTable(std::string_view title, const std::vector<KernelRecord>& records, int64_t steps,
                         std::string (*label_of)(const KernelRecord&)) {
  struct Total {
    double seconds = 0, flops = 0, bytes = 0;
    int64_t calls = 0;
  };
  std::map<std::string, Total> totals;
  double all_seconds = 0;
  for (const KernelRecord& record : records) {
    Total& total = totals[label_of(record)];
    total = {total.seconds + record.seconds, total.flops + record.work.flops, total.bytes + record.work.bytes,
             total.calls + 1};
    all_seconds += record.seconds;
  }
  std::vector<std::pair<std::string, Total>> rows(totals.begin(), totals.end());
  std::sort(rows.begin(), rows.end(),
            [](const auto& a, const auto& b) { return a.second.seconds > b.second.seconds; });

  std::string table = fmt::format("{:<44} {:>9} {:>6} {:>6}  rate\n", title, "ms/step", "share", "calls");
  for (const auto& [label, total] : rows) {
    const std::string rate = total.flops > 0
                                 ? fmt::format("{:.3g} TFLOP/s", total.flops / total.seconds / 1e12)
                                 : fmt::format("{:.0f} GB/s", total.bytes / total.seconds / 1e9);
    table += fmt::format("{:<44} {:9.3f} {:5.1f}% {:6}  {}\n", label, total.seconds * 1e3 / steps,
                         100 * total.seconds / all_seconds, total.calls / steps, rate);
  }
  return table + fmt::format("{:<44} {:9.3f}\n", "all", all_seconds * 1e3 / steps);
}

}  // namespace

void WriteChromeTrace(const std::vector<KernelRecord>& records, const std::filesystem::path& path) {
  nlohmann::json events = nlohmann::json::array();
  const auto add = [&](int track, const std::string& name, double start, double end) {
    events.push_back({{"name", name},
                      {"ph", "X"},
                      {"pid", 0},
                      {"tid", track},
                      {"ts", start * 1e6},
                      {"dur", (end - start) * 1e6}});
  };
  // Collectives run beside the kernels, on streams of their own.
  std::vector<KernelRecord> kernels;
  for (const KernelRecord& record : records) {
    const bool is_collective = record.name.starts_with("comm.");
    add(is_collective ? 2 : 1, KernelLabel(record), record.start, record.start + record.seconds);
    events.back()["args"] = {{"flops", record.work.flops}, {"bytes", record.work.bytes}};
    if (!is_collective) kernels.push_back(record);
  }
  for (size_t i = 0, first = 0; i < kernels.size(); ++i) {
    if (i + 1 < kernels.size() && ScopeLabel(kernels[i + 1]) == ScopeLabel(kernels[i])) continue;
    add(0, ScopeLabel(kernels[i]), kernels[std::exchange(first, i + 1)].start,
        kernels[i].start + kernels[i].seconds);
  }
  io::WriteFile(path, nlohmann::json{{"traceEvents", events}}.dump());
}

std::string SummarizeProfile(const std::vector<KernelRecord>& records, int64_t steps) {
  return ProfileTable("kernel", records, steps, KernelLabel) + "\n" +
         ProfileTable("module", records, steps, ModuleLabel);
}

}  // namespace infini_train::train
