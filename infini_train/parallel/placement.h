#pragma once

#include <cstdint>
#include <vector>

#include "infini_train/nn/module.h"

namespace infini_train::parallel {

// How the ranks of a tensor-parallel group hold a parameter.
enum class Spread : uint8_t {
  kCut,     // Each has other values.
  kCopied,  // Each has all of them, and works out the whole gradient.
  kSummed,  // Each has all of them, and works out a term of the gradient.
};

// What a rank's layers use of one of the model's parameters.
struct Placement {
  nn::Parameter whole;  // Only a shape.
  // The layers' own tensor, which holds `boxes` and then any padding. It is only a shape until it is placed.
  Tensor local;
  std::vector<nn::Box> boxes;
  Spread spread = Spread::kCopied;
  // All that its users need of a weight's precision.
  DType dtype = DType::kFloat32;

  // The units of this rank that use it; none if it lives elsewhere.
  std::vector<int> units;
  // Whether the pipeline's first and last rank both use it.
  bool tied = false;
};

// A parameter that holds `shard` of `whole`, and is only a shape.
nn::Parameter ShareOf(const nn::Parameter& whole, const nn::Shard& shard);

// The whole tensor with zeros for what `part` lacks, so that a sum over its holders is exactly all of it.
Tensor AmongZeros(const nn::Part& part, DType dtype, Device device);

}  // namespace infini_train::parallel
