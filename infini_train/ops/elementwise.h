#pragma once

#include "infini_train/ops/tensor_or_scalar.h"

// Arithmetic and the commonest functions, with NumPy's broadcasting and PyTorch's promotion. Division and
// functions such as Exp turn integers into float32.
namespace infini_train {

Tensor operator+(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator-(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator*(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator/(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator-(const Tensor& x);

// x * scale + shift
Tensor Affine(const Tensor& x, double scale, double shift);

Tensor Exp(const Tensor& x);
Tensor Log(const Tensor& x);
Tensor Sqrt(const Tensor& x);
Tensor Sin(const Tensor& x);
Tensor Cos(const Tensor& x);
Tensor Tanh(const Tensor& x);
Tensor Relu(const Tensor& x);
Tensor Silu(const Tensor& x);
Tensor Gelu(const Tensor& x);
// GPT-2's approximation of Gelu.
Tensor GeluTanh(const Tensor& x);

// Silu(gate) * up, where the last dimension of `gate_up` holds all of gate and then all of up.
Tensor SwiGlu(const Tensor& gate_up);

}  // namespace infini_train
