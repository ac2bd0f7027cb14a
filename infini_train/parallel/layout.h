#pragma once

#include "infini_train/models/config.h"
#include "infini_train/parallel/schedule.h"

namespace infini_train::parallel {

// How a job's ranks divide the work. The factor of them that `tensor` and `pipeline` leave is data parallel.
struct Layout {
  int tensor = 1;
  // Whether tensor-parallel ranks also divide the tokens, where they would otherwise all do the same.
  bool sequence = false;
  int pipeline = 1;
  int stages_per_rank = 1;
  ScheduleKind schedule = ScheduleKind::kOneFOneB;
  // Data-parallel ranks divide the optimizer's state from stage 1, gradients from 2, and weights at 3.
  int zero_stage = 0;

  // Fails with the reason if so many ranks cannot hold this model in this way.
  void Check(const models::TransformerConfig& config, int world_ranks) const;
};

}  // namespace infini_train::parallel
