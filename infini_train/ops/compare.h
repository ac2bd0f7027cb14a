#pragma once

#include "infini_train/ops/tensor_or_scalar.h"

// Comparisons, which broadcast and give bool tensors, and the ops that choose by such masks.
namespace infini_train {

Tensor operator==(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator!=(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator<(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator<=(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator>(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator>=(const TensorOrScalar& a, const TensorOrScalar& b);

Tensor IsNan(const Tensor& x);
Tensor IsInf(const Tensor& x);
Tensor IsFinite(const Tensor& x);

// Logic on bool tensors.
Tensor operator&(const Tensor& a, const Tensor& b);
Tensor operator|(const Tensor& a, const Tensor& b);
Tensor operator^(const Tensor& a, const Tensor& b);
Tensor operator!(const Tensor& x);

// Whether |a - b| <= absolute + relative |b| everywhere. It waits for the device.
bool AllClose(const Tensor& a, const Tensor& b, double relative = 1e-5, double absolute = 1e-8);

Tensor Where(const Tensor& condition, const TensorOrScalar& if_true, const TensorOrScalar& if_false);
// `x`, in its own dtype, with `value` where `mask` holds.
Tensor MaskedFill(const Tensor& x, const Tensor& mask, Scalar value);

// Each matrix with zeros above, or below, a diagonal. Positive diagonals lie above the main one.
Tensor Tril(const Tensor& x, int64_t diagonal = 0);
Tensor Triu(const Tensor& x, int64_t diagonal = 0);

}  // namespace infini_train
