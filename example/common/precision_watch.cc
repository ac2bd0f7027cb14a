#include "example/common/precision_watch.h"

#include <glog/logging.h>

#include "example/common/flags.h"
#include "example/common/ranks.h"
#include "infini_train/io/file.h"

DEFINE_string(precision_check, "",
              "Names each step's first value that is not finite, slowly, and writes a summary of the first "
              "step's outputs and gradients to this file");
DEFINE_string(
    precision_reference, "",
    "Another run's --precision_check file: names the first output or gradient that differs from it");

namespace infini_train::example {
namespace {

void LogNonFinite(const train::PrecisionTrace& trace, std::string_view step) {
  const train::TensorTrace* tensor = train::FirstNonFinite(trace);
  if (tensor == nullptr) return;
  LOG(WARNING) << "precision: in " << step << ", the first values that are not finite are "
               << tensor->non_finite << " of " << tensor->name << " " << tensor->shape;
}

void LogComparison(const train::Comparison& comparison) {
  if (comparison.matched == 0) {
    LOG(WARNING) << "precision: no tensor is in both runs; they need the same model and batch shape";
  } else if (const auto& first = comparison.first_beyond) {
    LOG(WARNING) << fmt::format(
        "precision: the first of {} tensors to differ by more than {} is {}, by {:.3g}", comparison.matched,
        comparison.tolerance, first->name, first->error);
  } else {
    LOG(INFO) << fmt::format("precision: all {} tensors agree within {}; the furthest is {}, by {:.3g}",
                             comparison.matched, comparison.tolerance, comparison.largest.name,
                             comparison.largest.error);
  }
}

}  // namespace

void PrecisionWatch::CheckFlags() {
  if (FLAGS_precision_check.empty()) {
    INFINI_CHECK(FLAGS_precision_reference.empty(), "--precision_reference needs --precision_check");
    return;
  }
  INFINI_CHECK(FLAGS_num_iteration > 0, "--precision_check needs a step to check");
  INFINI_CHECK(FLAGS_profile.empty(),
               "--precision_check would spoil the times of --profile; use one at a time");
  if (FLAGS_precision_reference.empty()) return;
  train::LoadTrace(FLAGS_precision_reference);
  std::error_code absent;
  INFINI_CHECK(!std::filesystem::equivalent(FLAGS_precision_check, FLAGS_precision_reference, absent),
               "--precision_check would overwrite --precision_reference");
}

PrecisionWatch::PrecisionWatch() {
  if (FLAGS_precision_check.empty()) return;
  if (IsFirstRank()) const io::AtomicFile can_be_written(FLAGS_precision_check);
  recorder_.emplace();
}

PrecisionWatch::~PrecisionWatch() {
  if (recorder_) LogNonFinite(recorder_->trace(), "the step that failed");
}

void PrecisionWatch::AfterStep(int64_t step) {
  if (!recorder_) return;
  const train::PrecisionTrace& trace = recorder_->trace();
  LogNonFinite(trace, fmt::format("step {}", step));
  if (std::exchange(is_first_step_, false) && IsFirstRank()) {
    train::SaveTrace(trace, FLAGS_precision_check);
    if (!FLAGS_precision_reference.empty()) {
      LogComparison(train::Compare(trace, train::LoadTrace(FLAGS_precision_reference)));
    }
  }
  recorder_.emplace();
}

}  // namespace infini_train::example
