#include "infini_train/ops/criteria.h"

#include "infini_train/ops/compare.h"
#include "infini_train/ops/copy.h"
#include "infini_train/ops/embedding.h"
#include "infini_train/ops/index.h"
#include "infini_train/ops/math.h"
#include "infini_train/ops/pointwise.h"
#include "infini_train/ops/reduce.h"
#include "infini_train/ops/shape.h"

namespace infini_train {
namespace {

// The dtype of the loss between the two.
DType LossDType(std::string_view op, const Tensor& x, const Tensor& target) {
  INFINI_CHECK(x.shape() == target.shape(), "[{}] a target of shape {} does not match an input of shape {}",
               op, target.shape(), x.shape());
  INFINI_CHECK(IsFloating(x.dtype()), "[{}] needs a floating input, not {}", op, x.dtype());
  return Widen(Promote(x.dtype(), target.dtype()));
}

Tensor ErrorOf(std::string_view op, const Tensor& x, const Tensor& target) {
  return To(x, LossDType(op, x, target)) - target;
}

Tensor Reduced(const Tensor& losses, Reduction reduction) {
  return reduction == Reduction::kMean ? Mean(losses) : reduction == Reduction::kSum ? Sum(losses) : losses;
}

template <typename F>
Tensor PairwiseLoss(const Tensor& x, const Tensor& target, Reduction reduction) {
  return Reduced(pointwise::Binary<F>(x, target, LossDType(F::kName, x, target)), reduction);
}

}  // namespace

Tensor MseLoss(const Tensor& x, const Tensor& target, Reduction reduction) {
  return Reduced(Square(ErrorOf("mse_loss", x, target)), reduction);
}

Tensor L1Loss(const Tensor& x, const Tensor& target, Reduction reduction) {
  return Reduced(Abs(ErrorOf("l1_loss", x, target)), reduction);
}

Tensor HuberLoss(const Tensor& x, const Tensor& target, Reduction reduction, double delta) {
  INFINI_CHECK(delta > 0, "[huber_loss] needs a positive delta, not {}", delta);
  return Reduced(pointwise::Binary<kernels::Huber>(ErrorOf("huber_loss", x, target), delta), reduction);
}

Tensor SmoothL1Loss(const Tensor& x, const Tensor& target, Reduction reduction, double beta) {
  INFINI_CHECK(beta >= 0, "[smooth_l1_loss] needs a beta of at least 0, not {}", beta);
  return beta == 0 ? L1Loss(x, target, reduction) : HuberLoss(x, target, reduction, beta) / beta;
}

Tensor BinaryCrossEntropy(const Tensor& probabilities, const Tensor& target, Reduction reduction) {
  return PairwiseLoss<kernels::BinaryCrossEntropy>(probabilities, target, reduction);
}

Tensor BinaryCrossEntropyWithLogits(const Tensor& logits, const Tensor& target, Reduction reduction) {
  return PairwiseLoss<kernels::BinaryCrossEntropyWithLogits>(logits, target, reduction);
}

Tensor KlDiv(const Tensor& log_probabilities, const Tensor& target, Reduction reduction) {
  const Tensor p = To(target, LossDType("kl_div", log_probabilities, target));
  return Reduced(p * (Log(Where(p == 0, 1, p)) - log_probabilities), reduction);
}

Tensor NllLoss(const Tensor& log_probabilities, const Tensor& targets, Reduction reduction) {
  const Tensor& x = log_probabilities;
  INFINI_CHECK(IsFloating(x.dtype()) && x.rank() > 0 && targets.shape() == x.shape().Without(-1),
               "[nll_loss] targets of shape {} do not match a {} input of shape {}", targets.shape(),
               x.dtype(), x.shape());
  const Tensor counts = AsIndices("nll_loss", targets) >= 0;
  const Tensor picked = Squeeze(Gather(x, -1, Unsqueeze(Where(counts, targets, 0), -1)), -1);
  const Tensor losses = Where(counts, -To(picked, Widen(x.dtype())), 0);
  return reduction == Reduction::kMean ? Sum(losses) / Sum(counts) : Reduced(losses, reduction);
}

}  // namespace infini_train
