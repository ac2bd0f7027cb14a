#include "infini_train/ops/math.h"

#include <limits>

#include "infini_train/ops/compare.h"
#include "infini_train/ops/copy.h"
#include "infini_train/ops/pointwise.h"
#include "infini_train/ops/reduce.h"

namespace infini_train {
namespace {

template <typename F>
Tensor ToWhole(const Tensor& x) {
  return IsFloating(x.dtype()) ? pointwise::Unary<F>(x) : Clone(x);
}

template <typename F>
Tensor DivideWhole(const TensorOrScalar& a, const TensorOrScalar& b) {
  const bool is_on_host = b.tensor() == nullptr || b.tensor()->device() == Device::Cpu();
  if (!IsFloating(ResultDType({a, b})) && is_on_host) {
    INFINI_CHECK(!Any(b == 0).Item<bool>(), "[{}] got an integer divisor of zero", F::kName);
  }
  return pointwise::Binary<F>(a, b);
}

// A missing bound is null.
Tensor ClampBetween(const Tensor& x, const TensorOrScalar* low, const TensorOrScalar* high) {
  const DType dtype = ResultDType({x, low != nullptr ? *low : x, high != nullptr ? *high : x});
  const auto bound = [&](const TensorOrScalar* given, int sign) {
    const TensorOrScalar none = IsFloating(dtype)
                                    ? TensorOrScalar(sign * std::numeric_limits<double>::infinity())
                                    : TensorOrScalar(sign > 0 ? INT64_MAX : INT64_MIN);
    return pointwise::AsTensor(given != nullptr ? *given : none, IsFloating(dtype) ? dtype : DType::kInt64,
                               x.device());
  };
  const Tensor floor = bound(low, -1);
  const Tensor ceiling = bound(high, 1);
  INFINI_CHECK(!autograd::IsRecording({floor, ceiling}),
               "[clamp] gives its bounds no gradient; use Maximum and Minimum, or Detach");
  Tensor out = pointwise::Compute(kernels::Clamp(), dtype, x, floor, ceiling);
  using autograd::Saved;
  autograd::Record(
      "clamp", {x}, {out},
      [x = Saved(x), floor = Saved(floor), ceiling = Saved(ceiling)](autograd::Gradients& grads) {
        const Tensor within = pointwise::Compute(kernels::IsWithin(), DType::kBool, *x, *floor, *ceiling);
        grads.Add(0, Where(within, grads.output(), 0));
      });
  return out;
}

}  // namespace

Tensor Abs(const Tensor& x) { return pointwise::Unary<kernels::Abs>(x); }
Tensor Sign(const Tensor& x) { return pointwise::Unary<kernels::Sign>(x); }
Tensor Reciprocal(const Tensor& x) { return pointwise::Unary<kernels::Reciprocal>(x); }
Tensor Rsqrt(const Tensor& x) { return pointwise::Unary<kernels::Rsqrt>(x); }
Tensor Log2(const Tensor& x) { return pointwise::Unary<kernels::Log2>(x); }
Tensor Log10(const Tensor& x) { return pointwise::Unary<kernels::Log10>(x); }
Tensor Log1p(const Tensor& x) { return pointwise::Unary<kernels::Log1p>(x); }
Tensor Expm1(const Tensor& x) { return pointwise::Unary<kernels::Expm1>(x); }
Tensor Tan(const Tensor& x) { return pointwise::Unary<kernels::Tan>(x); }
Tensor Asin(const Tensor& x) { return pointwise::Unary<kernels::Asin>(x); }
Tensor Acos(const Tensor& x) { return pointwise::Unary<kernels::Acos>(x); }
Tensor Atan(const Tensor& x) { return pointwise::Unary<kernels::Atan>(x); }
Tensor Sinh(const Tensor& x) { return pointwise::Unary<kernels::Sinh>(x); }
Tensor Cosh(const Tensor& x) { return pointwise::Unary<kernels::Cosh>(x); }
Tensor Erf(const Tensor& x) { return pointwise::Unary<kernels::Erf>(x); }

Tensor Floor(const Tensor& x) { return ToWhole<kernels::Floor>(x); }
Tensor Ceil(const Tensor& x) { return ToWhole<kernels::Ceil>(x); }
Tensor Trunc(const Tensor& x) { return ToWhole<kernels::Trunc>(x); }
Tensor Round(const Tensor& x) { return ToWhole<kernels::Round>(x); }

Tensor Square(const Tensor& x) {
  Tensor out = pointwise::Compute(kernels::Mul(), ResultDType({x, 2}), x, x);
  autograd::Record("square", {x}, {out}, [x = autograd::Saved(x)](autograd::Gradients& grads) {
    grads.Add(0, grads.output() * (2 * *x));
  });
  return out;
}

Tensor Pow(const TensorOrScalar& base, const TensorOrScalar& exponent) {
  if (base.tensor() != nullptr && exponent.tensor() == nullptr) {
    const auto power = exponent.scalar().As<double>();
    INFINI_CHECK(power >= 0 || IsFloating(ResultDType({base, exponent})),
                 "[pow] cannot raise integers to the negative power {}", power);
    if (IsFloating(base.dtype()) && power == 2) return Square(*base.tensor());
    if (power == 0.5) return Sqrt(*base.tensor());
  }
  return pointwise::Binary<kernels::Pow>(base, exponent);
}

Tensor Atan2(const TensorOrScalar& y, const TensorOrScalar& x) {
  return pointwise::Binary<kernels::Atan2>(y, x);
}

Tensor FloorDivide(const TensorOrScalar& a, const TensorOrScalar& b) {
  return DivideWhole<kernels::FloorDivide>(a, b);
}
Tensor operator%(const TensorOrScalar& a, const TensorOrScalar& b) {
  return DivideWhole<kernels::Remainder>(a, b);
}

Tensor Maximum(const TensorOrScalar& a, const TensorOrScalar& b) {
  return pointwise::Binary<kernels::Maximum>(a, b);
}
Tensor Minimum(const TensorOrScalar& a, const TensorOrScalar& b) {
  return pointwise::Binary<kernels::Minimum>(a, b);
}

Tensor Clamp(const Tensor& x, const TensorOrScalar& low, const TensorOrScalar& high) {
  return ClampBetween(x, &low, &high);
}
Tensor ClampMin(const Tensor& x, const TensorOrScalar& low) { return ClampBetween(x, &low, nullptr); }
Tensor ClampMax(const Tensor& x, const TensorOrScalar& high) { return ClampBetween(x, nullptr, &high); }

}  // namespace infini_train
