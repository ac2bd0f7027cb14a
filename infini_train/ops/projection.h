#pragma once

#include <optional>

#include "infini_train/kernels/mapped_product.h"
#include "infini_train/ops/low_rank.h"

namespace infini_train {

// One use of a linear layer, forward and backward, for the ops that are made of such layers. It hands out
// its products instead of running them, so that an op can fuse more work into them.
class Projection {
 public:
  // The layer's weight, bias and two low-rank factors are this many of its node's inputs.
  static constexpr int kInputs = 4;

  // For an input like x (..., inputs). `float8` must be false unless AllowsFloat8.
  Projection(std::string_view op, const Tensor& x, const LinearWeights& weights, int first_input,
             bool float8);

  static bool AllowsFloat8(const LinearWeights& weights);

  // For x (rows, inputs). With `keep_input`, backward needs no x.
  kernels::Product Forward(const Tensor& x, bool keep_input = true);

  // The gradient of the output, ready for both of the calls below.
  struct Gradient {
    Factor out;
    Tensor narrow;
  };
  // Gives the bias its gradient too, unless the caller has.
  Gradient Backward(autograd::Gradients& grads, const Tensor& grad, bool with_bias = true) const;
  kernels::Product InputGrad(const Gradient& grad) const;
  void WriteWeightGrads(autograd::Gradients& grads, const Gradient& grad, const Tensor& x = {}) const;

  kernels::Destination BiasGrad(autograd::Gradients& grads) const { return grads.Into(first_input_ + 1); }
  bool needs_input() const { return matrix_.needs_grad() || (low_rank_ && low_rank_->needs_input()); }
  DType dtype() const { return dtype_; }
  Float8Layer* float8() const { return matrix_.float8(); }

 private:
  DType dtype_;
  int first_input_;
  WeightMatrix matrix_;
  Tensor bias_;
  std::optional<LowRank> low_rank_;
  autograd::Saved x_{Tensor()};
};

}  // namespace infini_train
