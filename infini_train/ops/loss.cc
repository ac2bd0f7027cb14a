#include "infini_train/ops/loss.h"

#include "infini_train/autograd/graph.h"
#include "infini_train/kernels/mapped_product.h"
#include "infini_train/ops/activation.h"
#include "infini_train/ops/copy.h"
#include "infini_train/ops/criteria.h"
#include "infini_train/ops/elementwise.h"
#include "infini_train/ops/embedding.h"
#include "infini_train/ops/linear.h"
#include "infini_train/ops/reduce.h"
#include "infini_train/ops/shape.h"
#include "infini_train/ops/weight_matrix.h"

// Both ops work out their gradients during the forward pass, while the logits are at hand, for an output
// gradient of kGradScale. Backward only rescales them.
namespace infini_train {
namespace {

using autograd::Gradients;

// Keeps the small probabilities of a large vocabulary from vanishing in float16.
constexpr double kGradScale = 1024;

// The kernel's arguments, but for the logits, for rows of `columns` logits.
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

// The kernel, on all the classes or on a shard of them.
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

// ScoreRows for logits that have yet to be multiplied out. Returns any scales that the gradient's rows lack.
Tensor ScoreProduct(const kernels::CrossEntropyArgs& args, const kernels::Product& logits,
                    const std::optional<ClassShard>& shard) {
  Tensor row_scales;
  if (shard) {
    raw::ProductInto({args.logits}, logits);
    ScoreRows(args, shard);
  } else {
    kernels::product_cross_entropy(args.logits.device(), args, logits, row_scales);
  }
  return row_scales;
}

Tensor ScaleRows(const Tensor& out, const Tensor& x, const Tensor& scales) {
  raw::MapInto(kernels::Mul(), {out, x, scales});
  return out;
}

// Room for the logits' gradient in float8. Times kGradScale, it suits E5M2 as it is.
Tensor PlainCodes(const Tensor& logits) {
  Tensor codes = raw::EmptyFloat8(logits.shape(), DType::kFloat8E5M2, logits.device());
  raw::Fill(raw::UnitOf(codes), 1);
  return codes;
}

void AddRescaled(Gradients& grads, int input, const Tensor& scaled_grad) {
  if (!grads.Needs(input)) return;
  const auto [grad, accumulate] = grads.Into(input);
  raw::MapInto(kernels::MulAdd(), {grad, raw::Reshape(scaled_grad, grad.shape()), grads.output() / kGradScale,
                                   accumulate ? grad : Tensor()});
}

Tensor Reduce(const Tensor& sum, const kernels::CrossEntropyArgs& args, Reduction reduction) {
  if (reduction == Reduction::kSum) return sum;
  return sum / Sum(raw::Map(kernels::IsNotNegative(), raw::Cast(args.targets, sum.dtype())));
}

// Equal chunks of whole 128-row tiles. Each adds to the whole of the weight's gradient, which takes 4096 rows
// to pay for.
int64_t DefaultChunkRows(int64_t rows, int64_t columns, bool trains_weight) {
  const int64_t most = std::max<int64_t>((int64_t{1} << 27) / columns, trains_weight ? 4096 : 2048);
  return RoundUp(CeilDiv(rows, CeilDiv(rows, most)), 128);
}

}  // namespace

Tensor CrossEntropy(const Tensor& logits, const Tensor& targets, const CrossEntropyOptions& options) {
  if (options.reduction == Reduction::kNone && !options.shard && IsFloating(logits.dtype())) {
    const Tensor real = Narrow(logits, -1, 0, options.classes.value_or(logits.size(-1)));
    return NllLoss(LogSoftmax(To(real, Widen(real.dtype()))), targets, Reduction::kNone);
  }
  const bool recording = autograd::IsRecording({logits});
  kernels::CrossEntropyArgs args = PlanLoss(logits, logits.size(-1), targets, options, recording);
  args.logits =
      raw::Rows(recording ? raw::Clone(logits, logits.dtype(), logits.device()) : raw::Contiguous(logits));
  if (targets.numel() > 0) ScoreRows(args, options.shard);

  const Tensor sum = Sum(args.losses);
  autograd::Record("cross_entropy", {logits}, {sum},
                   [grad = args.logits](Gradients& grads) { AddRescaled(grads, 0, grad); });
  return Reduce(sum, args, options.reduction);
}

Tensor LinearCrossEntropy(const Tensor& x, const Tensor& weight, const Tensor& targets,
                          const CrossEntropyOptions& options, std::optional<int64_t> chunk_rows) {
  if (options.reduction == Reduction::kNone) return CrossEntropy(Linear(x, weight), targets, options);
  const DType dtype = CheckLinear("linear_cross_entropy", x, weight);
  const int64_t count = targets.numel();
  const int64_t columns = weight.size(0);
  const kernels::CrossEntropyArgs args =
      PlanLoss(x, columns, targets, options, autograd::IsRecording({x, weight}));
  INFINI_CHECK(count > 0 && chunk_rows.value_or(1) > 0,
               "[linear_cross_entropy] needs at least one row, and one in a chunk");
  const int64_t chunk =
      std::min(count, chunk_rows.value_or(DefaultChunkRows(count, columns, autograd::IsRecording({weight}))));

  const Tensor rows = raw::Rows(raw::Cast(x, dtype));
  const WeightMatrix matrix(raw::CastWeight(weight, dtype), autograd::IsRecording({weight}),
                            Float8LayerOf(weight));
  const Tensor logits = rows.NewEmpty({chunk, columns});
  const Tensor float8_grad =
      matrix.float8() != nullptr && args.grad_scale != 0 ? PlainCodes(logits) : Tensor();
  const Tensor x_grad = autograd::IsRecording({x}) ? rows.NewEmpty(rows.shape()) : Tensor();
  const Tensor weight_grad = matrix.needs_grad() ? args.losses.NewEmpty(weight.shape()) : Tensor();
  for (int64_t start = 0; start < count; start += chunk) {
    const int64_t length = std::min(chunk, count - start);
    const auto part = [&](const Tensor& whole) { return raw::Narrow(whole, 0, start, length); };
    const auto top = [&](const Tensor& buffer) {
      return buffer.defined() ? raw::Narrow(buffer, 0, 0, length) : buffer;
    };
    const Factor input = matrix.Input(part(rows));
    const Tensor row_scales = ScoreProduct({.losses = part(args.losses),
                                            .logits = top(logits),
                                            .targets = part(args.targets),
                                            .classes = args.classes,
                                            .grad_scale = args.grad_scale,
                                            .float8_grad = top(float8_grad)},
                                           {input.by_rows, matrix.Forward()}, options.shard);
    const Tensor grad = top(float8_grad.defined() ? float8_grad : logits);
    if (x_grad.defined()) {
      raw::MatmulInto({part(x_grad)}, grad, matrix.Backward());
      if (row_scales.defined()) ScaleRows(part(x_grad), part(x_grad), row_scales);
    }
    if (weight_grad.defined()) {
      const Tensor scaled = row_scales.defined()
                                ? ScaleRows(rows.NewEmpty(input.by_rows.shape()), input.by_rows, row_scales)
                                : input.by_columns;
      raw::MatmulInto({weight_grad, start > 0}, raw::Transpose(grad), scaled);
    }
  }

  const Tensor sum = Sum(args.losses);
  autograd::Record("linear_cross_entropy", {x, weight}, {sum}, [x_grad, weight_grad](Gradients& grads) {
    AddRescaled(grads, 0, x_grad);
    AddRescaled(grads, 1, weight_grad);
  });
  return Reduce(sum, args, options.reduction);
}

}  // namespace infini_train
