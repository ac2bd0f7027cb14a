#include "infini_train/ops/elementwise.h"

#include "infini_train/ops/pointwise.h"

namespace infini_train {
namespace {

using autograd::Gradients;
using autograd::Record;
using autograd::Saved;
using pointwise::AsTensors;
using pointwise::Compute;
using raw::Half;

// Adding -0 changes nothing, where adding 0 would lose the sign of a zero.
constexpr double kNoShift = -0.0;

// A tensor is needed only for the other input's gradient.
Saved SavedFor(const Tensor& other, const Tensor& tensor) {
  return Saved(autograd::IsRecording({&other, 1}) ? tensor : Tensor());
}

// Whether one pass of Affine can combine the two.
bool IsFloatAndNumber(const TensorOrScalar& x, const TensorOrScalar& number) {
  return x.tensor() != nullptr && IsFloating(x.dtype()) && number.tensor() == nullptr;
}

// first + sign * second
Tensor AddSigned(const TensorOrScalar& first, const TensorOrScalar& second, double sign) {
  if (IsFloatAndNumber(first, second)) return Affine(*first.tensor(), 1, sign * second.scalar().As<double>());
  if (IsFloatAndNumber(second, first)) return Affine(*second.tensor(), sign, first.scalar().As<double>());
  const DType dtype = ResultDType({first, second});
  const auto [a, b] = AsTensors(first, second, dtype);
  Tensor out = Compute(kernels::Add{sign}, dtype, a, b);
  Record(sign > 0 ? "add" : "sub", {a, b}, {out}, [sign](Gradients& grads) {
    grads.Add(0, grads.output());
    if (grads.Needs(1)) grads.Add(1, sign > 0 ? grads.output() : -grads.output());
  });
  return out;
}

}  // namespace

Tensor operator+(const TensorOrScalar& a, const TensorOrScalar& b) { return AddSigned(a, b, 1); }

Tensor operator-(const TensorOrScalar& a, const TensorOrScalar& b) {
  INFINI_CHECK(ResultDType({a, b}) != DType::kBool, "[sub] does not take bools; use ^ or !");
  return AddSigned(a, b, -1);
}

Tensor operator-(const Tensor& x) {
  INFINI_CHECK(x.dtype() != DType::kBool, "[neg] does not take bools; use !");
  return x * -1;
}

Tensor operator*(const TensorOrScalar& first, const TensorOrScalar& second) {
  if (IsFloatAndNumber(first, second)) return Affine(*first.tensor(), second.scalar().As<double>(), kNoShift);
  if (IsFloatAndNumber(second, first)) return second * first;
  const DType dtype = ResultDType({first, second});
  const auto [a, b] = AsTensors(first, second, dtype);
  Tensor out = Compute(kernels::Mul(), dtype, a, b);
  Record("mul", {a, b}, {out}, [a = SavedFor(b, a), b = SavedFor(a, b)](Gradients& grads) {
    if (grads.Needs(0)) grads.Add(0, grads.output() * *b);
    if (grads.Needs(1)) grads.Add(1, grads.output() * *a);
  });
  return out;
}

Tensor operator/(const TensorOrScalar& first, const TensorOrScalar& second) {
  const DType dtype = pointwise::Floating(ResultDType({first, second}));
  if (IsFloatAndNumber(first, second)) {
    const auto divisor = second.scalar().As<double>();
    Tensor out = Compute(kernels::DivideBy{.divisor = divisor}, dtype, *first.tensor());
    Record("div", {*first.tensor()}, {out},
           [divisor](Gradients& grads) { grads.Add(0, grads.output() / divisor); });
    return out;
  }
  const auto [a, b] = AsTensors(first, second, dtype);
  Tensor out = Compute(kernels::Div(), dtype, a, b);
  Record("div", {a, b}, {out}, [a = SavedFor(b, a), b = Saved(b)](Gradients& grads) {
    const Tensor a_grad = grads.output() / *b;
    grads.Add(0, a_grad);
    if (grads.Needs(1)) grads.Add(1, -a_grad * (*a / *b));
  });
  return out;
}

Tensor Affine(const Tensor& x, double scale, double shift) {
  Tensor out = Compute(kernels::Affine{.scale = scale, .shift = shift}, pointwise::Floating(x.dtype()), x);
  Record("affine", {x}, {out},
         [scale](Gradients& grads) { grads.Add(0, scale == 1 ? grads.output() : grads.output() * scale); });
  return out;
}

Tensor Exp(const Tensor& x) { return pointwise::Unary<kernels::Exp>(x); }
Tensor Log(const Tensor& x) { return pointwise::Unary<kernels::Log>(x); }
Tensor Sqrt(const Tensor& x) { return pointwise::Unary<kernels::Sqrt>(x); }
Tensor Sin(const Tensor& x) { return pointwise::Unary<kernels::Sin>(x); }
Tensor Cos(const Tensor& x) { return pointwise::Unary<kernels::Cos>(x); }
Tensor Tanh(const Tensor& x) { return pointwise::Unary<kernels::Tanh>(x); }
Tensor Relu(const Tensor& x) {
  return IsFloating(x.dtype()) ? pointwise::Unary<kernels::Relu>(x)
                               : pointwise::Binary<kernels::Maximum>(x, 0);
}
Tensor Silu(const Tensor& x) { return pointwise::Unary<kernels::Silu>(x); }
Tensor Gelu(const Tensor& x) { return pointwise::Unary<kernels::Gelu>(x); }
Tensor GeluTanh(const Tensor& x) { return pointwise::Unary<kernels::GeluTanh>(x); }

Tensor SwiGlu(const Tensor& gate_up) {
  INFINI_CHECK(gate_up.size(-1) % 2 == 0, "[swiglu] shape {} does not split into a gate and a value",
               gate_up.shape());
  Tensor out = raw::Map(kernels::SwiGlu(), Half(gate_up, 0), Half(gate_up, 1));
  Record("swiglu", {gate_up}, {out}, [x = Saved(gate_up)](Gradients& grads) {
    const Tensor grad = x->NewEmpty(x->shape());
    raw::MapInto(kernels::SwiGluBackward(),
                 {Half(grad, 0), Half(grad, 1), Tensor(), grads.output(), Half(*x, 0), Half(*x, 1)});
    grads.Add(0, grad);
  });
  return out;
}

}  // namespace infini_train
