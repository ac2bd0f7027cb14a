#include "infini_train/models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "infini_train/ops/ops.h"

namespace infini_train::models {

RopeTable::RopeTable(const RopeConfig& config, int64_t head_size) {
  std::vector<float> frequencies;
  for (int64_t i = 0; i < head_size; i += 2) {
    const double frequency = std::pow(config.theta, -static_cast<double>(i) / head_size);
    const double turns = config.original_length * frequency / (2 * std::numbers::pi);
    const double kept =
        (turns - config.low_frequency_factor) / (config.high_frequency_factor - config.low_frequency_factor);
    frequencies.push_back(std::lerp(frequency / config.factor, frequency, std::clamp(kept, 0.0, 1.0)));
  }
  frequencies_ = Tensor::FromVector(frequencies, {head_size / 2});
}

RopeAngles RopeTable::AnglesAt(const Tensor& positions) const {
  frequencies_ = To(frequencies_, positions.device());
  const Tensor angles = Reshape(positions, {-1, positions.size(-1), 1, 1}) * frequencies_;
  return {Cos(angles), Sin(angles)};
}

}  // namespace infini_train::models
