#pragma once

#include <functional>
#include <string>
#include <vector>

#include "infini_train/core/tensor.h"

namespace infini_train {

using Tensors = std::vector<Tensor>;
using OpFunction = std::function<Tensor(const Tensors&)>;

// One row of the table that drives the finite-difference, composition and device tests.
struct OpCase {
  std::string name;
  std::vector<Shape> inputs;  // Each is filled with normal values and differentiated.
  OpFunction op;
  // For a fused op: the same function from simple ops.
  OpFunction composition;
  // Whether its matrices, after the first input, are weights of sizes that float8 takes.
  bool has_float8 = false;
};

const std::vector<OpCase>& OpTable();

}  // namespace infini_train
