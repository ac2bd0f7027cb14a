#include "infini_train/ops/loss_rows.h"

#include "infini_train/kernels/raw.h"
#include "infini_train/ops/elementwise.h"
#include "infini_train/ops/embedding.h"
#include "infini_train/ops/reduce.h"

namespace infini_train::loss_rows {

kernels::CrossEntropyArgs PlanLoss(const Tensor& x, int64_t columns, const Tensor& targets,
                                   const CrossEntropyOptions& options, bool recording) {
  CheckSameDevice("cross_entropy", {x, targets});
  INFINI_CHECK(targets.shape() == x.shape().Without(-1),
               "[cross_entropy] targets of shape {} do not match an input of shape {}", targets.shape(),
               x.shape());
  INFINI_CHECK(IsFloating(x.dtype()), "[cross_entropy] needs a floating input, not {}", x.dtype());
  INFINI_CHECK(options.reduction != Reduction::kNone, "[cross_entropy] takes a mean or a sum of shards");
  const int64_t classes = options.classes.value_or(columns);
  INFINI_CHECK(classes > 0 && classes <= columns, "[cross_entropy] {} logits cannot hold {} classes", columns,
               classes);
  return {.losses = Tensor::Empty({targets.numel()}, Widen(x.dtype()), x.device()),
          .targets = raw::Reshape(AsIndices("cross_entropy", targets), {targets.numel()}),
          .classes = classes,
          .grad_scale = recording ? kGradScale : 0};
}

void ScoreRows(kernels::CrossEntropyArgs args, const std::optional<ClassShard>& shard) {
  const Device device = args.logits.device();
  if (!shard) return kernels::cross_entropy(device, args);
  const Tensor own = args.losses.NewEmpty({2, args.losses.size(0)});
  kernels::cross_entropy(device, {raw::Select(own, 0, 0), args.logits, args.targets, args.classes, 0,
                                  raw::Select(own, 0, 1), shard->first_class});
  const Tensor all = shard->gather(own);
  const Tensor parts = raw::Contiguous(raw::Transpose(raw::Select(all, 1, 1)));

  // The log-sum-exp of the shards' is that of all classes.
  args.log_sum_exp = args.losses.NewEmpty(args.losses.shape());
  args.first_class = shard->first_class;
  kernels::cross_entropy(device, {args.losses, parts, args.targets, parts.size(1), 0, args.log_sum_exp});
  if (args.grad_scale != 0) kernels::cross_entropy(device, args);
  raw::SumInto({args.losses}, raw::Select(all, 1, 0));
  raw::Write({args.losses, true}, args.log_sum_exp);
}

void AddRescaled(autograd::Gradients& grads, int input, const Tensor& scaled_grad) {
  if (!grads.Needs(input)) return;
  const auto [grad, accumulate] = grads.Into(input);
  raw::MapInto(kernels::MulAdd(), {grad, raw::Reshape(scaled_grad, grad.shape()), grads.output() / kGradScale,
                                   accumulate ? grad : Tensor()});
}

Tensor Reduce(const Tensor& sum, const kernels::CrossEntropyArgs& args, Reduction reduction) {
  if (reduction == Reduction::kSum) return sum;
  // Not `targets >= 0`: a back end that trains transformers need not have the everyday ops' kernels.
  return sum / Sum(raw::Map(kernels::IsNotNegative(), raw::Cast(args.targets, sum.dtype())));
}

}  // namespace infini_train::loss_rows
