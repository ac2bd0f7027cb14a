#include "infini_train/optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "infini_train/core/shape.h"

namespace infini_train::optim {

ScheduleKind ParseScheduleKind(std::string_view name) {
  if (name == "constant") return ScheduleKind::kConstant;
  if (name == "cosine") return ScheduleKind::kCosine;
  if (name == "linear") return ScheduleKind::kLinear;
  INFINI_CHECK(name == "wsd", "'{}' is not a schedule; use constant, cosine, linear or wsd", name);
  return ScheduleKind::kWsd;
}

double Schedule::At(int64_t step, int64_t last_step) const {
  if (step < warmup_steps) return static_cast<double>(step) / warmup_steps;
  const int64_t stable_until = kind == ScheduleKind::kWsd ? last_step - CeilDiv(last_step, 5) : 0;
  const int64_t last_at_peak = std::max({warmup_steps, stable_until, int64_t{1}});
  if (kind == ScheduleKind::kConstant || step <= last_at_peak) return 1;
  if (step >= last_step) return final_fraction;

  const double progress = static_cast<double>(step - last_at_peak) / (last_step - last_at_peak);
  const double height =
      kind == ScheduleKind::kCosine ? (1 + std::cos(std::numbers::pi * progress)) / 2 : 1 - progress;
  return std::lerp(final_fraction, 1.0, height);
}

}  // namespace infini_train::optim
