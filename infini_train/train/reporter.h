#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iosfwd>
#include <optional>

#include "infini_train/io/tensorboard.h"

namespace infini_train::train {

struct StepReport {
  int64_t step = 0;  // From 1.
  int64_t last_step = 0;
  double loss = 0;       // Before the update.
  double grad_norm = 0;  // Before clipping.
  double learning_rate = 0;
  bool skipped = false;  // The loss or a gradient was not finite, so nothing was updated.
  double seconds = 0;
  int64_t tokens = 0;
  std::optional<double> utilization;  // Of the device's peak rate, where that is known.
  int64_t peak_memory_bytes = 0;
};

// Writes the step log for people and the metrics file for programs, flushing each line.
class Reporter {
 public:
  // Appends JSON lines to `metrics_file`, and adds events to `tensorboard_folder`, unless they are empty.
  explicit Reporter(std::ostream& log, const std::filesystem::path& metrics_file = {},
                    const std::filesystem::path& tensorboard_folder = {});

  void ReportStep(const StepReport& report);
  void ReportValidation(int64_t step, double loss);
  // To the log only.
  void ReportText(std::string_view text);
  // A JSON object, to the metrics file only.
  void AppendMetrics(const std::string& line);

 private:
  std::ostream& log_;
  std::filesystem::path metrics_path_;
  std::ofstream metrics_;
  std::optional<io::TensorBoardWriter> tensorboard_;
  int64_t steps_reported_ = 0;
  double typical_seconds_ = 0;
};

}  // namespace infini_train::train
