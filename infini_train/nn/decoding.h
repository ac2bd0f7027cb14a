#pragma once

#include <optional>

#include "infini_train/nn/layers.h"
#include "infini_train/ops/feed_forward.h"

// Layers' forward passes over the few rows of a decode step, without gradients. Each is one DecodeLinear for
// a plain or int8 layer. Any other layer, such as one with adapters, runs its own Forward.
namespace infini_train::nn {

// layer(x)
Tensor Decode(const Linear& layer, const Tensor& x);

// Activate(layer(norm(x, branch).out)), beside the norm's sum.
Normed Decode(const Linear& layer, const Norm& norm, const Tensor& x, const Tensor& branch,
              std::optional<Activation> activation = {});

// head(norm(x, branch).out), in float32 or wider.
Tensor Decode(const Classifier& head, const Norm& norm, const Tensor& x, const Tensor& branch);

}  // namespace infini_train::nn
