#pragma once

#include "infini_train/nn/layers.h"

namespace infini_train::nn {

// An encoder's attention, in which each token sees all the others. Its layers "qkv" and "out" have the layout
// of in_proj and out_proj in PyTorch's MultiheadAttention.
class SelfAttention : public Module {
 public:
  SelfAttention(int64_t width, int64_t heads, double dropout = 0);

  // For x (batch, length, width). No token sees those where the bools `is_padding` (batch, length) are true.
  Tensor Forward(const Tensor& x, const Tensor& is_padding = {}) const;

 private:
  int64_t heads_;
  double dropout_;
  Child<Linear> qkv_;
  Child<Linear> out_;
};

}  // namespace infini_train::nn
