#pragma once

#include "infini_train/core/tensor.h"

// Arithmetic and functions of floating tensors, with NumPy's broadcasting and PyTorch's promotion.
namespace infini_train {

Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator/(const Tensor& a, const Tensor& b);

// x * scale + shift
Tensor Affine(const Tensor& x, double scale, double shift);
inline Tensor operator-(const Tensor& x) { return Affine(x, -1, 0); }
inline Tensor operator+(const Tensor& x, double value) { return Affine(x, 1, value); }
inline Tensor operator+(double value, const Tensor& x) { return Affine(x, 1, value); }
inline Tensor operator-(const Tensor& x, double value) { return Affine(x, 1, -value); }
inline Tensor operator-(double value, const Tensor& x) { return Affine(x, -1, value); }
inline Tensor operator*(const Tensor& x, double value) { return Affine(x, value, 0); }
inline Tensor operator*(double value, const Tensor& x) { return Affine(x, value, 0); }
Tensor operator/(const Tensor& x, double value);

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
