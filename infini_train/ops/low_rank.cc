#include "infini_train/ops/low_rank.h"

#include "infini_train/kernels/raw.h"

namespace infini_train {
namespace {

// Range i's block of a matrix that is shaped like the spread-out B.
Tensor BlockOf(const Tensor& spread, const LowRankUpdate& update, int64_t rank, size_t i) {
  const auto [first, count] = update.ranges[i];
  return raw::Narrow(raw::Narrow(spread, 0, first, count), 1, i * rank, rank);
}

Tensor PaddedA(const LowRankUpdate& update, DType dtype, int64_t multiple) {
  const int64_t rows = update.a.size(0);
  if (rows % multiple == 0) return raw::CastWeight(update.a, dtype);
  Tensor padded = Tensor::Empty({RoundUp(rows, multiple), update.a.size(1)}, dtype, update.a.device());
  raw::Fill(padded, 0);
  raw::Copy(raw::Narrow(padded, 0, 0, rows), update.a);
  return padded;
}

Tensor SpreadB(const LowRankUpdate& update, const Shape& shape, DType dtype) {
  Tensor spread = Tensor::Empty(shape, dtype, update.b.device());
  if (shape != update.b.shape()) raw::Fill(spread, 0);
  for (size_t i = 0; i < update.ranges.size(); ++i) {
    raw::MapInto(kernels::Affine{.scale = update.scale},
                 {BlockOf(spread, update, update.b.size(1), i), update.PartOfB(update.b, i)});
  }
  return spread;
}

WeightMatrix MatrixFor(const Tensor& parameter, const Tensor& values, bool float8) {
  return {values, autograd::IsRecording({parameter}),
          float8 ? autograd::current_mode.float8->Find(parameter) : nullptr};
}

Tensor NarrowProduct(const Tensor& wide, const Tensor& narrow, DType dtype) {
  Tensor out = Tensor::Empty({wide.size(0), narrow.size(1)}, dtype, wide.device());
  raw::MatmulInto({out}, wide, narrow);
  return out;
}

}  // namespace

Tensor LowRankUpdate::PartOfA(const Tensor& stacked, size_t i) const {
  const int64_t rank = stacked.size(0) / std::ssize(ranges);
  return raw::Narrow(stacked, 0, i * rank, rank);
}

Tensor LowRankUpdate::PartOfB(const Tensor& stacked, size_t i) const {
  int64_t first = 0;
  for (size_t j = 0; j < i; ++j) first += ranges[j].count;
  return raw::Narrow(stacked, 0, first, ranges[i].count);
}

void LowRank::Check(std::string_view op, const Tensor& weight, const LowRankUpdate& update) {
  const auto& [a, b, ranges, scale] = update;
  CheckSameDevice(op, {a, b});
  int64_t rows = 0;
  for (const auto& [first, count] : ranges) {
    INFINI_CHECK(first >= 0 && count > 0 && first <= weight.size(0) - count,
                 "[{}] {} rows from {} are outside a weight of shape {}", op, count, first, weight.shape());
    rows += count;
  }
  INFINI_CHECK(
      !ranges.empty() && b.rank() == 2 && b.size(0) == rows && b.size(1) * std::ssize(ranges) == a.size(0),
      "[{}] factors of shapes {} and {} do not match {} ranges with {} rows in all", op, a.shape(), b.shape(),
      ranges.size(), rows);
}

LowRank::LowRank(const LowRankUpdate& update, const Shape& weight, DType dtype, bool float8)
    : layout_{.ranges = update.ranges, .scale = update.scale},
      rank_(update.b.size(1)),
      a_values_(PaddedA(update, dtype, float8 ? kernels::kFloat8Multiple : 1)),
      b_values_(SpreadB(update, {weight[0], a().size(0)}, dtype)),
      a_(MatrixFor(update.a, a(), float8)),
      b_(MatrixFor(update.b, b(), float8)) {}

Tensor LowRank::Narrowed(const Factor& x) {
  Tensor narrow = NarrowProduct(x.by_rows, a_.Forward(), a().dtype());
  if (b_.needs_grad()) narrow_ = b_.Input(narrow).by_columns;
  return narrow;
}

Tensor LowRank::NarrowGrad(const Factor& grad) const {
  return NarrowProduct(grad.by_rows, b_.Backward(), b().dtype());
}

void LowRank::WriteGrads(autograd::Gradients& grads, int first_input, const Tensor& x,
                         const Tensor& narrow_grad, const Factor& grad) const {
  const DType wide = Widen(narrow_grad.dtype());
  const int64_t width = rank_ * std::ssize(layout_.ranges);
  if (grads.Needs(first_input)) {
    const Tensor left = raw::Transpose(a_.OutputGrad(narrow_grad).by_columns);
    raw::MatmulInto(grads.Into(first_input), raw::Narrow(left, 0, 0, width), x);
  }
  if (!grads.Needs(first_input + 1)) return;
  const Tensor spread_grad = NarrowProduct(raw::Transpose(grad.by_columns), narrow_, wide);
  const auto [b_grad, accumulate] = grads.Into(first_input + 1);
  for (size_t i = 0; i < layout_.ranges.size(); ++i) {
    const Tensor part = layout_.PartOfB(b_grad, i);
    raw::MapInto(kernels::Add{layout_.scale},
                 {part, accumulate ? part : Tensor(), BlockOf(spread_grad, layout_, rank_, i)});
  }
}

}  // namespace infini_train
