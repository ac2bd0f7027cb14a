#pragma once

#include <cstdint>
#include <vector>

#include "infini_train/optim/optimizer.h"

namespace infini_train::optim {

// Moves each hidden matrix (see nn::Parameter::hidden_rows) along its Nesterov momentum, made nearly
// orthogonal, as torch.optim.Muon does with adjust_lr_fn="match_rms_adamw". All else gets AdamW, at the same
// learning rate and weight decay.
class Muon : public Adam {
 public:
  static constexpr int64_t kDefaultScratchBytes = int64_t{512} << 20;

  // Matrices of one shape are worked on together: as many as `scratch_bytes` allows, and at least one.
  explicit Muon(const std::vector<nn::Parameter>& parameters, const OptimizerOptions& options = {},
                int64_t scratch_bytes = kDefaultScratchBytes)
      : Adam(parameters, options, /*decoupled=*/true, /*hidden_apart=*/true), scratch_bytes_(scratch_bytes) {}

 private:
  void Update(const Slice& slice) const override;
  // For the matrices of `shape` (count, rows, columns) that start at `offset`, one in each parameter.
  void UpdateBatch(const Slice& slice, const Shape& shape, int64_t offset) const;
  // For one rank's share of a parameter. All its holders make the whole direction orthogonal.
  void UpdateShare(const Slice& slice) const;
  // Updates the momentum.
  Tensor Direction(const Slice& slice, const Tensor& grad, const Tensor& mean) const;

  int64_t scratch_bytes_;
};

}  // namespace infini_train::optim
