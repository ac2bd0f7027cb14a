#pragma once

#include "infini_train/models/config.h"
#include "infini_train/ops/attention.h"

namespace infini_train::models {

// Turns positions into the angles of rotary position embedding.
class RopeTable {
 public:
  RopeTable(const RopeConfig& config, int64_t head_size);

  // For positions of shape (length) or (batch, length).
  RopeAngles AnglesAt(const Tensor& positions) const;

 private:
  mutable Tensor frequencies_;  // Follows the positions to their device.
};

}  // namespace infini_train::models
