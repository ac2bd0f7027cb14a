#pragma once

#include "infini_train/ops/loss.h"

// Losses besides cross-entropy. Like it they give float32, or float64 for float64 input. An input and its
// target must have one shape: broadcasting the two is nearly always a mistake.
namespace infini_train {

Tensor MseLoss(const Tensor& x, const Tensor& target, Reduction reduction = Reduction::kMean);
Tensor L1Loss(const Tensor& x, const Tensor& target, Reduction reduction = Reduction::kMean);
// Quadratic within `delta` or `beta` of the target. Beyond, the first has slope `delta` and the second 1.
Tensor HuberLoss(const Tensor& x, const Tensor& target, Reduction reduction = Reduction::kMean,
                 double delta = 1);
Tensor SmoothL1Loss(const Tensor& x, const Tensor& target, Reduction reduction = Reduction::kMean,
                    double beta = 1);

Tensor BinaryCrossEntropy(const Tensor& probabilities, const Tensor& target,
                          Reduction reduction = Reduction::kMean);
Tensor BinaryCrossEntropyWithLogits(const Tensor& logits, const Tensor& target,
                                    Reduction reduction = Reduction::kMean);

// target (log target - log_probabilities). The divergence proper is the sum over each row.
Tensor KlDiv(const Tensor& log_probabilities, const Tensor& target, Reduction reduction = Reduction::kMean);

// For log-probabilities (..., classes) and class indices (...). Negative targets are left out.
Tensor NllLoss(const Tensor& log_probabilities, const Tensor& targets,
               Reduction reduction = Reduction::kMean);

}  // namespace infini_train
