#include "infini_train/ops/loss.h"

#include "infini_train/kernels/raw.h"
#include "infini_train/ops/activation.h"
#include "infini_train/ops/copy.h"
#include "infini_train/ops/criteria.h"
#include "infini_train/ops/loss_rows.h"
#include "infini_train/ops/reduce.h"
#include "infini_train/ops/shape.h"

namespace infini_train {

Tensor CrossEntropy(const Tensor& logits, const Tensor& targets, const CrossEntropyOptions& options) {
  if (options.reduction == Reduction::kNone && !options.shard && IsFloating(logits.dtype())) {
    const Tensor real = Narrow(logits, -1, 0, options.classes.value_or(logits.size(-1)));
    return NllLoss(LogSoftmax(To(real, Widen(real.dtype()))), targets, Reduction::kNone);
  }
  const bool recording = autograd::IsRecording({logits});
  kernels::CrossEntropyArgs args = loss_rows::PlanLoss(logits, logits.size(-1), targets, options, recording);
  args.logits =
      raw::Rows(recording ? raw::Clone(logits, logits.dtype(), logits.device()) : raw::Contiguous(logits));
  if (targets.numel() > 0) loss_rows::ScoreRows(args, options.shard);

  const Tensor sum = Sum(args.losses);
  autograd::Record("cross_entropy", {logits}, {sum}, [grad = args.logits](autograd::Gradients& grads) {
    loss_rows::AddRescaled(grads, 0, grad);
  });
  return loss_rows::Reduce(sum, args, options.reduction);
}

}  // namespace infini_train
