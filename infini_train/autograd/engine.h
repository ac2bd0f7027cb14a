#pragma once

#include <functional>
#include <span>
#include <vector>

#include "infini_train/core/tensor.h"

namespace infini_train {

struct BackwardOptions {
  // Keeps saved tensors, so that the graph can be run again.
  bool retain_graph = false;
  // Whether to call each leaf's on_grad_ready. A pass inside another leaves that to the outer one.
  bool signal_leaves = true;
  // Collects the products for the weights' gradients instead of running them, also from passes inside this
  // one. The gradients are complete once the caller has run these in order, so no leaf is signalled.
  std::vector<std::function<void()>>* postponed = nullptr;
};

// Adds the gradient of a single value to the grad() of each leaf that it depends on.
void Backward(const Tensor& loss, BackwardOptions options = {});

// Likewise from any results, given their gradients. Results that need no gradient are passed over.
void Backward(std::span<const Tensor> results, std::span<const Tensor> grads, BackwardOptions options = {});

}  // namespace infini_train
