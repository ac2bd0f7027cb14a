#include "infini_train/train/reporter.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>

#include "infini_train/core/error.h"
#include "infini_train/core/progress.h"

namespace infini_train::train {
namespace {

// JSON has no NaN or infinity. Nine digits tell any two floats apart.
std::string JsonNumber(double value) { return std::isfinite(value) ? fmt::format("{:.9g}", value) : "null"; }

}  // namespace

Reporter::Reporter(std::ostream& log, const std::filesystem::path& metrics_file,
                   const std::filesystem::path& tensorboard_folder)
    : log_(log), metrics_path_(metrics_file) {
  if (!tensorboard_folder.empty()) tensorboard_.emplace(tensorboard_folder);
  if (metrics_file.empty()) return;
  metrics_.open(metrics_file, std::ios::app);
  INFINI_CHECK(metrics_.good(), "cannot open the metrics file {}: {}", metrics_file.string(),
               std::strerror(errno));
}

void Reporter::ReportStep(const StepReport& report) {
  // A running mean that forgets the first step, which pays for warming up.
  const double weight = 1.0 / std::clamp<int64_t>(steps_reported_++, 1, 50);
  typical_seconds_ = std::lerp(typical_seconds_, report.seconds, weight);
  const double tokens_per_second = report.tokens / report.seconds;
  const double peak_mib = static_cast<double>(report.peak_memory_bytes) / (1 << 20);

  log_ << fmt::format(
              "step {:4}/{} | train loss {:.6f} | lr {:.2e} | norm {:.3f} | {:.1f} ms | {:.0f} tok/s | MFU "
              "{} | "
              "peak {:.0f} MiB | {} left{}\n",
              report.step, report.last_step, report.loss, report.learning_rate, report.grad_norm,
              report.seconds * 1e3, tokens_per_second,
              report.utilization ? fmt::format("{:.1f}%", *report.utilization * 100) : "n/a", peak_mib,
              AsClock(typical_seconds_ * (report.last_step - report.step)),
              report.skipped ? " | not finite: update skipped" : "")
       << std::flush;
  AppendMetrics(fmt::format(
      R"({{"step": {}, "loss": {}, "grad_norm": {}, "lr": {}, "step_ms": {:.3f}, "tokens_per_s": {:.1f}, "peak_memory_mb": {:.1f}{}}})",
      report.step, JsonNumber(report.loss), JsonNumber(report.grad_norm), JsonNumber(report.learning_rate),
      report.seconds * 1e3, tokens_per_second, peak_mib, report.skipped ? R"(, "skipped": true)" : ""));

  if (!tensorboard_) return;
  if (steps_reported_ == 1) tensorboard_->StartAt(report.step);
  tensorboard_->AddScalar("train/loss", report.step, report.loss);
  tensorboard_->AddScalar("train/grad_norm", report.step, report.grad_norm);
  tensorboard_->AddScalar("train/lr", report.step, report.learning_rate);
  tensorboard_->AddScalar("speed/step_ms", report.step, report.seconds * 1e3);
  tensorboard_->AddScalar("speed/tokens_per_s", report.step, tokens_per_second);
  tensorboard_->AddScalar("memory/peak_mb", report.step, peak_mib);
}

void Reporter::ReportValidation(int64_t step, double loss) {
  log_ << fmt::format("val loss {:.6f} after step {}\n", loss, step) << std::flush;
  AppendMetrics(fmt::format(R"({{"step": {}, "val_loss": {}}})", step, JsonNumber(loss)));
  if (tensorboard_) tensorboard_->AddScalar("val/loss", step, loss);
}

void Reporter::ReportText(std::string_view text) { log_ << text << std::flush; }

void Reporter::AppendMetrics(const std::string& line) {
  if (metrics_path_.empty()) return;
  std::error_code not_a_file;
  const uintmax_t whole_lines = file_size(metrics_path_, not_a_file);
  if (metrics_ << line + '\n' << std::flush) return;
  const char* reason = std::strerror(errno);
  // Half a line would also spoil the first that a resumed run appends.
  metrics_.close();
  if (!not_a_file) resize_file(metrics_path_, whole_lines, not_a_file);
  Fail("cannot write to the metrics file {}: {}", metrics_path_.string(), reason);
}

}  // namespace infini_train::train
