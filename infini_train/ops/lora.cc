#include "infini_train/ops/lora.h"

#include "infini_train/autograd/graph.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/ops/linear.h"

namespace infini_train {
namespace {

void CheckUpdate(const Tensor& x, const Tensor& weight, const LowRankUpdate& update) {
  const auto& [a, b, ranges, scale] = update;
  CheckLinear("lora_linear", x, a);
  CheckSameDevice("lora_linear", {a, b});
  int64_t rows = 0;
  for (const auto& [first, count] : ranges) {
    INFINI_CHECK(first >= 0 && count > 0 && first <= weight.size(0) - count,
                 "[lora_linear] {} rows from {} are outside a weight of shape {}", count, first,
                 weight.shape());
    rows += count;
  }
  INFINI_CHECK(
      !ranges.empty() && b.rank() == 2 && b.size(0) == rows && b.size(1) * std::ssize(ranges) == a.size(0),
      "[lora_linear] factors of shapes {} and {} do not match {} ranges with {} rows in all", a.shape(),
      b.shape(), ranges.size(), rows);
}

Tensor ColumnsIn(const Tensor& x, RowRange range) { return raw::Narrow(x, 1, range.first, range.count); }

// Range i's columns of a matrix that has one for each row of `a`.
Tensor NarrowColumns(const LowRankUpdate& update, const Tensor& x, size_t i) {
  return raw::Transpose(update.PartOfA(raw::Transpose(x), i));
}

void ScaleInPlace(const Tensor& x, double scale) {
  if (scale != 1) raw::MapInto(kernels::Affine{.scale = scale}, {x, x});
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

// The adapters' cost is memory traffic, so no wide tensor is made or read more often than it must be: one
// product takes x through every A, the scale goes on its narrow result, and wide products accumulate in
// place.
Tensor LoraLinear(const Tensor& x, const Tensor& weight, const Tensor& bias, const LowRankUpdate& update) {
  const DType dtype = CheckLinear("lora_linear", x, weight, bias);
  CheckUpdate(x, weight, update);
  const Tensor rows = raw::Rows(raw::Cast(x, dtype));
  const Tensor matrix = raw::CastWeight(weight, dtype);
  const Tensor a = raw::CastWeight(update.a, dtype);
  const Tensor b = raw::CastWeight(update.b, dtype);

  const Tensor narrow = rows.NewEmpty({rows.size(0), a.size(0)});
  raw::MatmulInto({narrow}, rows, raw::Transpose(a));
  ScaleInPlace(narrow, update.scale);
  Tensor out = rows.NewEmpty(x.shape().With(-1, weight.size(0)));
  raw::MatmulInto({raw::Rows(out)}, rows, raw::Transpose(matrix), bias);
  for (size_t i = 0; i < update.ranges.size(); ++i) {
    raw::MatmulInto({ColumnsIn(raw::Rows(out), update.ranges[i]), true}, NarrowColumns(update, narrow, i),
                    raw::Transpose(update.PartOfB(b, i)));
  }

  using autograd::Saved;
  autograd::Record(
      "lora_linear", {x, weight, bias, update.a, update.b}, {out},
      [x = Saved(rows), weight = Saved(matrix), a = Saved(a), b = Saved(b), narrow = Saved(narrow),
       layout = LowRankUpdate{.ranges = update.ranges, .scale = update.scale}](autograd::Gradients& grads) {
        const Tensor grad = raw::Rows(grads.output());
        const Tensor narrow_grad = narrow->NewEmpty(narrow->shape());
        const auto [b_grad, accumulate_b] = grads.Into(4);
        for (size_t i = 0; i < layout.ranges.size(); ++i) {
          const Tensor part = ColumnsIn(grad, layout.ranges[i]);
          raw::MatmulInto({NarrowColumns(layout, narrow_grad, i)}, part, layout.PartOfB(*b, i));
          if (!b_grad.defined()) continue;
          raw::MatmulInto({layout.PartOfB(b_grad, i), accumulate_b}, raw::Transpose(part),
                          NarrowColumns(layout, *narrow, i));
        }
        ScaleInPlace(narrow_grad, layout.scale);

        LinearBackward(grads, grad, *x, *weight);
        if (grads.Needs(0)) raw::MatmulInto({raw::Rows(grads.Into(0).tensor), true}, narrow_grad, *a);
        grads.Add(2, grad);
        if (grads.Needs(3)) raw::MatmulInto(grads.Into(3), raw::Transpose(narrow_grad), *x);
      });
  return out;
}

}  // namespace infini_train
