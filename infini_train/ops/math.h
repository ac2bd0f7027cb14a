#pragma once

#include "infini_train/ops/elementwise.h"

// More elementwise functions, by the rules of elementwise.h.
namespace infini_train {

Tensor Abs(const Tensor& x);
Tensor Sign(const Tensor& x);
Tensor Reciprocal(const Tensor& x);
Tensor Rsqrt(const Tensor& x);
Tensor Log2(const Tensor& x);
Tensor Log10(const Tensor& x);
Tensor Log1p(const Tensor& x);
Tensor Expm1(const Tensor& x);
Tensor Tan(const Tensor& x);
Tensor Asin(const Tensor& x);
Tensor Acos(const Tensor& x);
Tensor Atan(const Tensor& x);
Tensor Sinh(const Tensor& x);
Tensor Cosh(const Tensor& x);
Tensor Erf(const Tensor& x);

Tensor Floor(const Tensor& x);
Tensor Ceil(const Tensor& x);
Tensor Trunc(const Tensor& x);
// Halves go to the even neighbour.
Tensor Round(const Tensor& x);

Tensor Square(const Tensor& x);
Tensor Pow(const TensorOrScalar& base, const TensorOrScalar& exponent);
Tensor Atan2(const TensorOrScalar& y, const TensorOrScalar& x);

// Python's // and %: the remainder has the sign of `b`. An integer divisor of 0 is an error, except in a
// tensor on a GPU, where it gives 0.
Tensor FloorDivide(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator%(const TensorOrScalar& a, const TensorOrScalar& b);

// NaN if either is.
Tensor Maximum(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor Minimum(const TensorOrScalar& a, const TensorOrScalar& b);

// These pass the whole gradient to an `x` that equals a bound. For bounds that are learned, use the two
// above.
Tensor Clamp(const Tensor& x, const TensorOrScalar& low, const TensorOrScalar& high);
Tensor ClampMin(const Tensor& x, const TensorOrScalar& low);
Tensor ClampMax(const Tensor& x, const TensorOrScalar& high);

}  // namespace infini_train
