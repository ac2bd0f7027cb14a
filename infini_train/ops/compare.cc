#include "infini_train/ops/compare.h"

#include <limits>

#include "infini_train/ops/create.h"
#include "infini_train/ops/math.h"
#include "infini_train/ops/pointwise.h"
#include "infini_train/ops/reduce.h"

namespace infini_train {
namespace {

constexpr double kInfinite = std::numeric_limits<double>::infinity();

template <typename F>
Tensor Compare(const TensorOrScalar& first, const TensorOrScalar& second) {
  const DType dtype = ResultDType({first, second});
  const auto [a, b] = pointwise::AsTensors(first, second, dtype);
  // Rounding to the common dtype decides the answer: a bfloat16 0.1 equals 0.1.
  const auto common = [&](const Tensor& x) { return IsFloating(dtype) ? raw::Cast(x, dtype) : x; };
  return pointwise::Compute(F(), DType::kBool, common(a), common(b));
}

Tensor CheckMask(std::string_view op, const Tensor& mask) {
  INFINI_CHECK(mask.dtype() == DType::kBool, "[{}] needs a bool tensor, not {}; compare it with 0", op,
               mask.dtype());
  return mask;
}

template <typename F>
Tensor Logic(const Tensor& a, const Tensor& b) {
  return pointwise::Compute(F(), DType::kBool, CheckMask(F::kName, a), CheckMask(F::kName, b));
}

// Whether each column of a matrix is at most `diagonal` to the right of its row, or at least.
Tensor Triangle(std::string_view op, const Tensor& x, int64_t diagonal, bool lower) {
  INFINI_CHECK(x.rank() >= 2, "[{}] shape {} holds no matrices", op, x.shape());
  const int64_t rows = x.size(-2);
  const int64_t columns = x.size(-1);
  // Floats compare fastest, and count exactly up to 2^24.
  const DType dtype = rows + columns < (1 << 24) ? DType::kFloat32 : DType::kInt64;
  const Tensor row =
      raw::Reshape(Arange(rows, dtype, x.device()), {rows, 1}) + std::clamp(diagonal, -rows, columns);
  const Tensor column = Arange(columns, dtype, x.device());
  return Where(lower ? column <= row : column >= row, x, false);
}

}  // namespace

Tensor operator==(const TensorOrScalar& a, const TensorOrScalar& b) { return Compare<kernels::Equal>(a, b); }
Tensor operator!=(const TensorOrScalar& a, const TensorOrScalar& b) {
  return Compare<kernels::NotEqual>(a, b);
}
Tensor operator<(const TensorOrScalar& a, const TensorOrScalar& b) { return Compare<kernels::Less>(a, b); }
Tensor operator<=(const TensorOrScalar& a, const TensorOrScalar& b) {
  return Compare<kernels::LessOrEqual>(a, b);
}
Tensor operator>(const TensorOrScalar& a, const TensorOrScalar& b) { return b < a; }
Tensor operator>=(const TensorOrScalar& a, const TensorOrScalar& b) { return b <= a; }

Tensor IsNan(const Tensor& x) { return Compare<kernels::NotEqual>(x, x); }
Tensor IsInf(const Tensor& x) { return Abs(x.Detach()) == kInfinite; }
Tensor IsFinite(const Tensor& x) { return Abs(x.Detach()) < kInfinite; }

Tensor operator&(const Tensor& a, const Tensor& b) { return Logic<kernels::And>(a, b); }
Tensor operator|(const Tensor& a, const Tensor& b) { return Logic<kernels::Or>(a, b); }
Tensor operator^(const Tensor& a, const Tensor& b) { return Logic<kernels::Xor>(a, b); }
Tensor operator!(const Tensor& x) { return CheckMask("logical_not", x) == 0.0; }

bool AllClose(const Tensor& a, const Tensor& b, double relative, double absolute) {
  const NoGrad no_grad;
  const Tensor error = Maximum(a, b) - Minimum(a, b);  // Unsigned values must not wrap.
  return All((a == b) | (IsFinite(error) & (error <= Affine(Abs(b), relative, absolute)))).Item<bool>();
}

Tensor Where(const Tensor& condition, const TensorOrScalar& if_true, const TensorOrScalar& if_false) {
  const DType dtype = ResultDType({if_true, if_false});
  const Tensor a = pointwise::AsTensor(if_true, dtype, condition.device());
  const Tensor b = pointwise::AsTensor(if_false, dtype, condition.device());
  Tensor out = pointwise::Compute(kernels::Where(), dtype, CheckMask("where", condition), a, b);
  autograd::Record("where", {a, b}, {out},
                   [condition = autograd::Saved(condition)](autograd::Gradients& grads) {
                     if (grads.Needs(0)) grads.Add(0, Where(*condition, grads.output(), 0));
                     if (grads.Needs(1)) grads.Add(1, Where(*condition, 0, grads.output()));
                   });
  return out;
}

Tensor MaskedFill(const Tensor& x, const Tensor& mask, Scalar value) {
  INFINI_CHECK(IsFloating(x.dtype()) || std::isfinite(value.As<double>()), "[masked_fill] {} cannot hold {}",
               x.dtype(), value.As<double>());
  return Where(CheckMask("masked_fill", mask), Full({}, value, x.dtype(), x.device()), x);
}

Tensor Tril(const Tensor& x, int64_t diagonal) { return Triangle("tril", x, diagonal, true); }
Tensor Triu(const Tensor& x, int64_t diagonal) { return Triangle("triu", x, diagonal, false); }

}  // namespace infini_train
