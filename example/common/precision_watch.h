#pragma once

#include <cstdint>
#include <optional>

#include "infini_train/train/precision.h"

namespace infini_train::example {

// What --precision_check does on one rank, from its making until the end of training.
class PrecisionWatch {
 public:
  // Refuses wrong flags and an unreadable reference.
  static void CheckFlags();

  PrecisionWatch();
  ~PrecisionWatch();

  void AfterStep(int64_t step);

 private:
  std::optional<train::PrecisionRecorder> recorder_;
  bool is_first_step_ = true;
};

}  // namespace infini_train::example
