#pragma once

#include "infini_train/nn/module.h"
#include "infini_train/ops/dropout.h"

namespace infini_train::nn {

// Does nothing after Eval.
class Dropout : public Module {
 public:
  explicit Dropout(double probability = 0.5) : probability_(probability) {}

  Tensor Forward(const Tensor& x) const { return infini_train::Dropout(x, probability_, training()); }

 private:
  double probability_;
};

}  // namespace infini_train::nn
