#pragma once

#include <cstdint>
#include <string_view>

namespace infini_train::optim {

// kWsd (warm-up, stable, decay) holds the peak, and falls linearly over the last fifth of the run.
enum class ScheduleKind { kConstant, kCosine, kLinear, kWsd };

// "constant", "cosine", "linear" or "wsd".
ScheduleKind ParseScheduleKind(std::string_view name);

// The learning rate as a fraction of its peak. It rises linearly to 1 at step `warmup_steps`, and all but
// kConstant then fall to `final_fraction` at the last step.
struct Schedule {
  ScheduleKind kind = ScheduleKind::kConstant;
  int64_t warmup_steps = 0;
  double final_fraction = 0.1;

  // Steps count from 1.
  double At(int64_t step, int64_t last_step) const;
};

}  // namespace infini_train::optim
