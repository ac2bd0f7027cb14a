#pragma once

#include "infini_train/autograd/graph.h"
#include "infini_train/ops/linear_weights.h"
#include "infini_train/ops/weight_matrix.h"

namespace infini_train {

// A LowRankUpdate as two narrow linear layers, x Aᵀ Bᵀ. B has the scale in it, and each range's block in
// columns of its own, so the second product can be a few more terms in the sums of the wide one.
class LowRank {
 public:
  // `float8` says whether the wide operands will come in float8.
  LowRank(const LowRankUpdate& update, const Shape& weight, DType dtype, bool float8);

  // Fails unless the update fits the weight.
  static void Check(std::string_view op, const Tensor& weight, const LowRankUpdate& update);

  const Tensor& a() const { return *a_values_; }
  const Tensor& b() const { return *b_values_; }
  bool needs_input() const { return a_.needs_grad(); }

  // x Aᵀ, which is kept for backward.
  Tensor Narrowed(const Factor& x);
  // Its gradient, grad B.
  Tensor NarrowGrad(const Factor& grad) const;
  // A and B are the node's inputs `first_input` and the next.
  void WriteGrads(autograd::Gradients& grads, int first_input, const Tensor& x, const Tensor& narrow_grad,
                  const Factor& grad) const;

 private:
  LowRankUpdate layout_;  // Without the tensors.
  int64_t rank_;
  autograd::Saved a_values_, b_values_;
  WeightMatrix a_, b_;
  Tensor narrow_;
};

}  // namespace infini_train
