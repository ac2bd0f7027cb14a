#pragma once

#include "infini_train/autograd/graph.h"
#include "infini_train/ops/loss.h"

// What CrossEntropy and LinearCrossEntropy share. Both work out their gradients during the forward pass,
// while the logits are at hand, for an output gradient of kGradScale. Backward only rescales them.
namespace infini_train::loss_rows {

// Keeps the small probabilities of a large vocabulary from vanishing in float16.
inline constexpr double kGradScale = 1024;

// The kernel's arguments, but for the logits, for rows of `columns` logits.
kernels::CrossEntropyArgs PlanLoss(const Tensor& x, int64_t columns, const Tensor& targets,
                                   const CrossEntropyOptions& options, bool recording);
// The kernel, on all the classes or on a shard of them.
void ScoreRows(kernels::CrossEntropyArgs args, const std::optional<ClassShard>& shard);
void AddRescaled(autograd::Gradients& grads, int input, const Tensor& scaled_grad);
// The result, from the sum of the rows' losses.
Tensor Reduce(const Tensor& sum, const kernels::CrossEntropyArgs& args, Reduction reduction);

}  // namespace infini_train::loss_rows
