#include "infini_train/ops/vectors.h"

#include "infini_train/ops/copy.h"
#include "infini_train/ops/math.h"
#include "infini_train/ops/reduce.h"
#include "infini_train/ops/shape.h"

namespace infini_train {

Tensor Dot(const Tensor& a, const Tensor& b) {
  INFINI_CHECK(a.rank() == 1 && a.shape() == b.shape(),
               "[dot] shapes {} and {} are not two vectors of one size", a.shape(), b.shape());
  const DType dtype = ResultDType({a, b});
  return To(Sum(To(a, Widen(dtype)) * b), dtype);
}

Tensor Outer(const Tensor& a, const Tensor& b) {
  INFINI_CHECK(a.rank() == 1 && b.rank() == 1, "[outer] shapes {} and {} are not vectors", a.shape(),
               b.shape());
  return Unsqueeze(a, 1) * b;
}

Tensor Normalize(const Tensor& x, int dim, double epsilon) {
  const Tensor wide = To(x, Widen(x.dtype()));  // float16 would round `epsilon` to 0.
  return To(wide / ClampMin(VectorNorm(wide, 2, dim, true), epsilon), x.dtype());
}

Tensor CosineSimilarity(const Tensor& a, const Tensor& b, int dim, double epsilon) {
  const Shape shape = BroadcastShapes("cosine_similarity", a.shape(), b.shape());
  return Sum(Normalize(Expand(a, shape), dim, epsilon) * Normalize(Expand(b, shape), dim, epsilon), dim);
}

}  // namespace infini_train
