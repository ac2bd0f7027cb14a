#include "infini_train/kernels/mapped_product.h"
#include "infini_train/ops/elementwise.h"
#include "infini_train/ops/linear.h"
#include "infini_train/ops/loss_rows.h"
#include "infini_train/ops/reduce.h"
#include "infini_train/ops/weight_matrix.h"

namespace infini_train {
namespace {

// Equal chunks of whole 128-row tiles. Each adds to the whole of the weight's gradient, which takes 4096 rows
// to pay for.
int64_t DefaultChunkRows(int64_t rows, int64_t columns, bool trains_weight) {
  const int64_t most = std::max<int64_t>((int64_t{1} << 27) / columns, trains_weight ? 4096 : 2048);
  return RoundUp(CeilDiv(rows, CeilDiv(rows, most)), 128);
}

// Room for the logits' gradient in float8. Times kGradScale, it suits E5M2 as it is.
Tensor PlainCodes(const Tensor& logits) {
  Tensor codes = raw::EmptyFloat8(logits.shape(), DType::kFloat8E5M2, logits.device());
  raw::Fill(raw::UnitOf(codes), 1);
  return codes;
}

// ScoreRows for logits that have yet to be multiplied out. Returns any scales that the gradient's rows lack.
Tensor ScoreProduct(const kernels::CrossEntropyArgs& args, const kernels::Product& logits,
                    const std::optional<ClassShard>& shard) {
  Tensor row_scales;
  if (shard) {
    raw::ProductInto({args.logits}, logits);
    loss_rows::ScoreRows(args, shard);
  } else {
    kernels::product_cross_entropy(args.logits.device(), args, logits, row_scales);
  }
  return row_scales;
}

Tensor ScaledRows(const Tensor& x, const Tensor& scales) {
  if (!scales.defined()) return x;
  Tensor scaled = x.NewEmpty(x.shape());
  raw::MapInto(kernels::Mul(), {scaled, x, scales});
  return scaled;
}

// The weight's gradient, from the gradients of the chunks' logits.
class HeadGrad {
 public:
  explicit HeadGrad(int64_t chunks) : chunks_(chunks) {}

  void Add(const Tensor& logits_grad, const Tensor& x, const Tensor& row_scales) {
    const Shape shape = {logits_grad.size(1), x.size(1)};
    // A few logits are less to keep than their product, which can then go straight to its place.
    if (chunks_ == 1 && x.dtype() == DType::kBFloat16 && x.size(0) <= 2 * x.size(1)) {
      logits_grad_ = logits_grad;
      x_ = autograd::Saved(x);
      row_scales_ = row_scales;
      return;
    }
    // It is as large as the weight, at the step's peak. A few chunks lose little by adding up in bfloat16.
    const bool narrow = x.dtype() == DType::kBFloat16 && chunks_ > 1 && chunks_ <= 8;
    const bool accumulate = sum_.defined();
    if (!accumulate)
      sum_ = Tensor::Empty(shape, narrow ? x.dtype() : Promote(x.dtype(), DType::kFloat32), x.device());
    raw::MatmulInto({sum_, accumulate}, raw::Transpose(logits_grad), ScaledRows(x, row_scales));
  }

  void Deliver(autograd::Gradients& grads, int input) const {
    if (!logits_grad_.defined()) return loss_rows::AddRescaled(grads, input, sum_);
    const Tensor scale = grads.output() / loss_rows::kGradScale;
    const Tensor scales = row_scales_.defined() ? row_scales_ * scale : scale;
    raw::MatmulInto(grads.Into(input), raw::Transpose(logits_grad_), ScaledRows(*x_, scales));
  }

 private:
  int64_t chunks_;
  Tensor sum_;
  // Or the factors of the only chunk.
  Tensor logits_grad_, row_scales_;
  autograd::Saved x_{Tensor()};
};

}  // namespace

Tensor LinearCrossEntropy(const Tensor& x, const Tensor& weight, const Tensor& targets,
                          const CrossEntropyOptions& options, std::optional<int64_t> chunk_rows) {
  if (options.reduction == Reduction::kNone) return CrossEntropy(Linear(x, weight), targets, options);
  const DType dtype = CheckLinear("linear_cross_entropy", x, weight);
  const int64_t count = targets.numel();
  const int64_t columns = weight.size(0);
  const kernels::CrossEntropyArgs args =
      loss_rows::PlanLoss(x, columns, targets, options, autograd::IsRecording({x, weight}));
  INFINI_CHECK(count > 0 && chunk_rows.value_or(1) > 0,
               "[linear_cross_entropy] needs at least one row, and one in a chunk");
  const int64_t chunk =
      std::min(count, chunk_rows.value_or(DefaultChunkRows(count, columns, autograd::IsRecording({weight}))));

  const Tensor rows = raw::Rows(raw::Cast(x, dtype));
  const WeightMatrix matrix(raw::CastWeight(weight, dtype), autograd::IsRecording({weight}),
                            Float8LayerOf(weight));
  const Tensor logits = rows.NewEmpty({chunk, columns});
  const bool has_codes = matrix.float8() != nullptr && args.grad_scale != 0;
  const Tensor logits_grad = has_codes ? PlainCodes(logits) : logits;
  const Tensor x_grad = autograd::IsRecording({x}) ? rows.NewEmpty(rows.shape()) : Tensor();
  HeadGrad weight_grad(CeilDiv(count, chunk));
  for (int64_t start = 0; start < count; start += chunk) {
    const int64_t length = std::min(chunk, count - start);
    const auto part = [&](const Tensor& whole) { return raw::Narrow(whole, 0, start, length); };
    const Factor input = matrix.Input(part(rows));
    const Tensor grad = raw::Narrow(logits_grad, 0, 0, length);
    const Tensor row_scales = ScoreProduct({.losses = part(args.losses),
                                            .logits = raw::Narrow(logits, 0, 0, length),
                                            .targets = part(args.targets),
                                            .classes = args.classes,
                                            .grad_scale = args.grad_scale,
                                            .float8_grad = has_codes ? grad : Tensor()},
                                           {input.by_rows, matrix.Forward()}, options.shard);
    if (x_grad.defined()) {
      raw::MatmulInto({part(x_grad)}, grad, matrix.Backward());
      if (row_scales.defined()) raw::MapInto(kernels::Mul(), {part(x_grad), part(x_grad), row_scales});
    }
    if (matrix.needs_grad()) weight_grad.Add(grad, input.by_columns, row_scales);
  }

  const Tensor sum = Sum(args.losses);
  autograd::Record("linear_cross_entropy", {x, weight}, {sum},
                   [x_grad, weight_grad](autograd::Gradients& grads) {
                     loss_rows::AddRescaled(grads, 0, x_grad);
                     weight_grad.Deliver(grads, 1);
                   });
  return loss_rows::Reduce(sum, args, options.reduction);
}

}  // namespace infini_train
