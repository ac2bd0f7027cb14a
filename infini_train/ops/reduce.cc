#include "infini_train/ops/reduce.h"

#include "infini_train/autograd/graph.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/ops/elementwise.h"

namespace infini_train {
namespace {

// Sums `x` down to the shape `kept`, divides by `divisor`, and gives the result the shape `result`.
Tensor SumOver(const Tensor& x, const Shape& kept, const Shape& result, double divisor) {
  INFINI_CHECK(IsFloating(x.dtype()), "[sum] needs a floating tensor, not {}", x.dtype());
  // Wide until the division, because a float16 sum can overflow where its mean does not.
  const Tensor sum = Tensor::Empty(kept, Widen(x.dtype()), x.device());
  raw::SumInto({sum}, x);
  Tensor out = raw::Reshape(raw::Cast(divisor == 1 ? sum : sum / divisor, x.dtype()), result);
  autograd::Record("sum", {x}, {out}, [kept, divisor, shape = x.shape()](autograd::Gradients& grads) {
    const Tensor grad = divisor == 1 ? grads.output() : grads.output() / divisor;
    grads.Add(0, raw::Expand(raw::Reshape(grad, kept), shape));
  });
  return out;
}

Tensor SumOverDim(const Tensor& x, int dim, bool keep_dim, double divisor) {
  const Shape kept = x.shape().With(CheckDim("sum", x.shape(), dim), 1);
  return SumOver(x, kept, keep_dim ? kept : kept.Without(dim), divisor);
}

}  // namespace

Tensor Sum(const Tensor& x) { return SumOver(x, {}, {}, 1); }
Tensor Sum(const Tensor& x, int dim, bool keep_dim) { return SumOverDim(x, dim, keep_dim, 1); }
Tensor Mean(const Tensor& x) { return SumOver(x, {}, {}, x.numel()); }
Tensor Mean(const Tensor& x, int dim, bool keep_dim) { return SumOverDim(x, dim, keep_dim, x.size(dim)); }

}  // namespace infini_train
