#include "infini_train/ops/reduce.h"

#include <bitset>
#include <cmath>

#include "infini_train/autograd/graph.h"
#include "infini_train/kernels/general.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/ops/compare.h"
#include "infini_train/ops/copy.h"
#include "infini_train/ops/create.h"
#include "infini_train/ops/math.h"

namespace infini_train {
namespace {

using autograd::Gradients;
using autograd::Record;
using autograd::Saved;
using kernels::Fold;

// The shapes of a reduction of `x`.
struct Collapse {
  Collapse(std::string_view op, const Tensor& x, const Dims& dims, bool keep_dim) : op(op), kept(x.shape()) {
    for (int dim : dims.list) {
      // As in PyTorch, a single value passes for a vector.
      dim = CheckDim(op, x.rank() > 0 ? x.shape() : Shape{1}, dim);
      INFINI_CHECK(!reduced[dim], "[{}] got dimension {} twice", op, dim);
      reduced[dim] = true;
    }
    if (dims.list.empty()) reduced.set();
    for (int dim = 0; dim < x.rank(); ++dim) {
      if (reduced[dim]) count *= std::exchange(kept[dim], 1);
      if (!reduced[dim] || keep_dim) result.push_back(kept[dim]);
    }
  }

  // `x` as (outer, count, inner), with the reduced dimensions gathered at the last of them.
  Tensor Arranged(const Tensor& x) const {
    int end = x.rank();
    while (end > 0 && !reduced[end - 1]) --end;
    Shape shape;
    Shape strides;
    std::array<int64_t, 3> sizes = {1, 1, 1};
    for (int part = 0; part < 3; ++part) {
      for (int dim = 0; dim < x.rank(); ++dim) {
        if (part != (dim >= end ? 2 : reduced[dim] ? 1 : 0)) continue;
        shape.push_back(x.size(dim));
        strides.push_back(x.stride(dim));
        sizes[part] *= x.size(dim);
      }
    }
    return raw::Reshape(raw::Contiguous(x.Alias(shape, strides, x.offset())), Shape(sizes));
  }

  // Unrecorded, in the exact dtype and the `kept` shape.
  Tensor Folded(const Tensor& x, Fold fold, const Tensor& indices = {}) const {
    INFINI_CHECK(count > 0 || fold < Fold::kMax, "[{}] has nothing to choose from in shape {}", op,
                 x.shape());
    Tensor out = Tensor::Empty(kept, kernels::ExactDType(x.dtype()), x.device());
    if (x.numel() > 0) {
      kernels::fold(x.device(), {out, indices, Arranged(x), fold});
    } else {
      raw::Fill(out, fold == Fold::kProduct);
    }
    return out;
  }

  std::string_view op;
  std::bitset<kMaxRank> reduced;
  Shape kept;
  Shape result;
  int64_t count = 1;
};

// The dtype of a sum or product.
DType TotalDType(const Tensor& x) { return IsFloating(x.dtype()) ? x.dtype() : DType::kInt64; }

Tensor Widened(std::string_view op, const Tensor& x) {
  INFINI_CHECK(IsFloating(x.dtype()), "[{}] needs a floating tensor, not {}", op, x.dtype());
  return To(x, Widen(x.dtype()));
}

Tensor SumOver(const Tensor& x, const Collapse& plan, double divisor) {
  INFINI_CHECK(IsFloating(x.dtype()), "[{}] needs a floating tensor, not {}", plan.op, x.dtype());
  // Wide until the division, because a float16 sum can overflow where its mean does not.
  const Tensor sum = Tensor::Empty(plan.kept, Widen(x.dtype()), x.device());
  raw::SumInto({sum}, x);
  Tensor out = raw::Reshape(raw::Cast(divisor == 1 ? sum : sum / divisor, x.dtype()), plan.result);
  Record("sum", {x}, {out}, [kept = plan.kept, divisor, shape = x.shape()](Gradients& grads) {
    const Tensor grad = divisor == 1 ? grads.output() : grads.output() / divisor;
    grads.Add(0, raw::Expand(raw::Reshape(grad, kept), shape));
  });
  return out;
}

Tensor Extreme(std::string_view op, const Tensor& x, const Dims& dims, bool keep_dim, Fold fold) {
  const Collapse plan(op, x, dims, keep_dim);
  const Tensor extreme = raw::Cast(plan.Folded(x, fold), x.dtype());
  Tensor out = raw::Reshape(extreme, plan.result);
  Record(op, {x}, {out}, [dims, x = Saved(x), extreme = Saved(extreme)](Gradients& grads) {
    const Tensor is_extreme = *x == *extreme;
    grads.Add(0, Where(is_extreme,
                       raw::Reshape(grads.output(), extreme->shape()) / Sum(is_extreme, dims, true), 0));
  });
  return out;
}

Tensor PlaceOfExtreme(std::string_view op, const Tensor& x, std::optional<int> dim, bool keep_dim,
                      Fold fold) {
  const Collapse plan(op, x, dim ? Dims(*dim) : Dims(), keep_dim);
  Tensor indices = Tensor::Empty(plan.result, DType::kInt64, x.device());
  plan.Folded(x, fold, indices);
  return indices;
}

// The `order`th root, with a gradient of 0 at 0 in place of an infinite one.
Tensor RootOf(const Tensor& x, double order) {
  if (!autograd::IsRecording({x})) return Pow(x, 1 / order);
  const Tensor is_zero = x == 0;
  return Where(is_zero, 0, Pow(Where(is_zero, 1, x), 1 / order));
}

// Unrecorded, for a wide tensor.
Tensor SumOfSquares(const Tensor& x, const Collapse& plan) {
  Tensor sum = Zeros(plan.result, x.dtype(), x.device());
  const Tensor in = plan.Arranged(x);
  if (x.numel() > 0) kernels::sum(x.device(), {.out = {sum}, .in = in, .square = true});
  return sum;
}

// The sum of the squares of `x`, or of its deviations from its mean, over `divisor`. Wide.
Tensor MeanSquare(const Tensor& x, const Collapse& plan, const Tensor& mean, double divisor) {
  const Tensor deviations = mean.defined() ? x.Detach() - mean : x;
  Tensor squares = SumOfSquares(deviations, plan);
  if (mean.defined() && plan.count > 0) {
    // Takes out what the mean's rounding put in, so that equal values have no variance.
    const Tensor excess = SumOver(deviations, plan, 1);
    squares = ClampMin(squares - excess * (excess / plan.count), 0);
  }
  Tensor out = squares / divisor;
  Record(plan.op, {x}, {out}, [divisor, kept = plan.kept, deviations = Saved(deviations)](Gradients& grads) {
    grads.Add(0, *deviations * (2 * raw::Reshape(grads.output(), kept) / divisor));
  });
  return out;
}

Tensor WideVariance(std::string_view op, const Tensor& x, const Dims& dims, bool keep_dim,
                    int64_t correction) {
  const Collapse plan(op, x, dims, keep_dim);
  const Tensor wide = Widened(op, x);
  return MeanSquare(wide, plan, Mean(wide.Detach(), dims, true),
                    std::max<int64_t>(plan.count - correction, 0));
}

Tensor RunningSums(const Tensor& x, int dim, bool backwards) {
  const Tensor in = Collapse("cumsum", x, dim, true).Arranged(raw::Cast(x, kernels::ExactDType(x.dtype())));
  const Tensor out = in.NewEmpty(in.shape());
  if (x.numel() > 0) kernels::scan(x.device(), out, in, backwards);
  return raw::Cast(raw::Reshape(out, x.shape()), TotalDType(x));
}

}  // namespace

Tensor Sum(const Tensor& x, const Dims& dims, bool keep_dim) {
  const Collapse plan("sum", x, dims, keep_dim);
  return IsFloating(x.dtype()) ? SumOver(x, plan, 1) : raw::Reshape(plan.Folded(x, Fold::kSum), plan.result);
}

Tensor Prod(const Tensor& x, const Dims& dims, bool keep_dim) {
  const Collapse plan("prod", x, dims, keep_dim);
  Tensor out = raw::Reshape(raw::Cast(plan.Folded(x, Fold::kProduct), TotalDType(x)), plan.result);
  Record("prod", {x}, {out}, [plan, dims, x = Saved(x)](Gradients& grads) {
    // The product of an element's others, without dividing by zero.
    const Tensor is_zero = *x == 0;
    const Tensor factors = Where(is_zero, 1, *x);
    const Tensor others = plan.Folded(factors, Fold::kProduct) / factors;
    grads.Add(
        0, raw::Reshape(grads.output(), plan.kept) * Where(Sum(is_zero, dims, true) == is_zero, others, 0));
  });
  return out;
}

Tensor Cumsum(const Tensor& x, int dim) {
  Tensor out = RunningSums(x, dim, false);
  Record("cumsum", {x}, {out},
         [dim](Gradients& grads) { grads.Add(0, RunningSums(grads.output(), dim, true)); });
  return out;
}

Tensor Mean(const Tensor& x, const Dims& dims, bool keep_dim) {
  const Collapse plan("mean", x, dims, keep_dim);
  return SumOver(x, plan, plan.count);
}

Tensor Var(const Tensor& x, const Dims& dims, bool keep_dim, int64_t correction) {
  return To(WideVariance("var", x, dims, keep_dim, correction), x.dtype());
}

Tensor Std(const Tensor& x, const Dims& dims, bool keep_dim, int64_t correction) {
  return To(RootOf(WideVariance("std", x, dims, keep_dim, correction), 2), x.dtype());
}

Tensor LogSumExp(const Tensor& x, const Dims& dims, bool keep_dim) {
  const Collapse plan("logsumexp", x, dims, keep_dim);
  const Tensor wide = Widened(plan.op, x);
  const Tensor max = plan.Folded(x, plan.count > 0 ? Fold::kMax : Fold::kSum);
  const Tensor shift = Where(IsInf(max), 0, max);
  return To(Log(SumOver(Exp(wide - shift), plan, 1)) + raw::Reshape(shift, plan.result), x.dtype());
}

Tensor VectorNorm(const Tensor& x, double order, const Dims& dims, bool keep_dim) {
  INFINI_CHECK(order > 0, "[vector_norm] needs a positive order, not {}", order);
  const Collapse plan("vector_norm", x, dims, keep_dim);
  const Tensor wide = Widened(plan.op, x);
  if (std::isinf(order)) return Amax(Abs(x), dims, keep_dim);
  if (order == 1) return SumOver(Abs(x), plan, 1);
  const Tensor sum =
      order == 2 ? MeanSquare(wide, plan, {}, 1) : SumOver(RootOf(Abs(wide), 1 / order), plan, 1);
  return To(RootOf(sum, order), x.dtype());
}

Tensor Amax(const Tensor& x, const Dims& dims, bool keep_dim) {
  return Extreme("amax", x, dims, keep_dim, Fold::kMax);
}
Tensor Amin(const Tensor& x, const Dims& dims, bool keep_dim) {
  return Extreme("amin", x, dims, keep_dim, Fold::kMin);
}

Tensor Argmax(const Tensor& x, std::optional<int> dim, bool keep_dim) {
  return PlaceOfExtreme("argmax", x, dim, keep_dim, Fold::kMax);
}
Tensor Argmin(const Tensor& x, std::optional<int> dim, bool keep_dim) {
  return PlaceOfExtreme("argmin", x, dim, keep_dim, Fold::kMin);
}

Tensor Any(const Tensor& x, const Dims& dims, bool keep_dim) {
  return Sum(raw::Cast(x, DType::kBool), dims, keep_dim) > 0;
}

Tensor All(const Tensor& x, const Dims& dims, bool keep_dim) {
  return Sum(raw::Cast(x, DType::kBool), dims, keep_dim) == Collapse("all", x, dims, keep_dim).count;
}

}  // namespace infini_train
