#pragma once

#include "infini_train/nn/module.h"
#include "infini_train/ops/pooling.h"
#include "infini_train/ops/shape.h"

namespace infini_train::nn {

// Its starting weights have the variance of PyTorch's.
class Conv2d : public Module {
 public:
  Conv2d(int64_t inputs, int64_t outputs, Size2d window, const Conv2dOptions& options = {}, bool bias = true);

  Tensor Forward(const Tensor& x) const { return infini_train::Conv2d(x, weight_, bias_, options_); }

  // (outputs, inputs / groups, height, width)
  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 private:
  Conv2dOptions options_;
  Tensor weight_;
  Tensor bias_;
};

template <Tensor (*kPool)(const Tensor&, Size2d, const Pool2dOptions&)>
class Pool2d : public Module {
 public:
  explicit Pool2d(Size2d window, const Pool2dOptions& options = {}) : window_(window), options_(options) {}

  Tensor Forward(const Tensor& x) const { return kPool(x, window_, options_); }

 private:
  Size2d window_;
  Pool2dOptions options_;
};
using MaxPool2d = Pool2d<infini_train::MaxPool2d>;
using AvgPool2d = Pool2d<infini_train::AvgPool2d>;

// Each example of a batch as a vector.
class Flatten : public Module {
 public:
  Tensor Forward(const Tensor& x) const { return infini_train::Flatten(x, 1); }
};

}  // namespace infini_train::nn
