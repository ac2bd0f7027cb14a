#include "infini_train/ops/elementwise.h"

#include "infini_train/autograd/graph.h"
#include "infini_train/kernels/raw.h"

namespace infini_train {
namespace {

using autograd::Gradients;
using autograd::Record;
using autograd::Saved;
using raw::Half;

template <typename F>
Tensor UnaryOp(const Tensor& x) {
  Tensor out = raw::Map(F(), x);
  Record(F::kName, {x}, {out}, [x = Saved(x)](Gradients& grads) {
    grads.Add(0, raw::Map(kernels::Chain<F>(), grads.output(), *x));
  });
  return out;
}

// A tensor is needed only for the other input's gradient.
Saved SavedFor(const Tensor& other, const Tensor& tensor) {
  return Saved(other.requires_grad() ? tensor : Tensor());
}

}  // namespace

Tensor operator+(const Tensor& a, const Tensor& b) {
  Tensor out = raw::Map(kernels::Add(), a, b);
  Record("add", {a, b}, {out}, [](Gradients& grads) {
    grads.Add(0, grads.output());
    grads.Add(1, grads.output());
  });
  return out;
}

Tensor operator-(const Tensor& a, const Tensor& b) {
  Tensor out = raw::Map(kernels::Add{.alpha = -1}, a, b);
  Record("sub", {a, b}, {out}, [](Gradients& grads) {
    grads.Add(0, grads.output());
    if (grads.Needs(1)) grads.Add(1, -grads.output());
  });
  return out;
}

Tensor operator*(const Tensor& a, const Tensor& b) {
  Tensor out = raw::Map(kernels::Mul(), a, b);
  Record("mul", {a, b}, {out}, [a = SavedFor(b, a), b = SavedFor(a, b)](Gradients& grads) {
    if (grads.Needs(0)) grads.Add(0, grads.output() * *b);
    if (grads.Needs(1)) grads.Add(1, grads.output() * *a);
  });
  return out;
}

Tensor operator/(const Tensor& a, const Tensor& b) {
  Tensor out = raw::Map(kernels::Div(), a, b);
  Record("div", {a, b}, {out}, [a = SavedFor(b, a), b = Saved(b)](Gradients& grads) {
    const Tensor a_grad = grads.output() / *b;
    grads.Add(0, a_grad);
    if (grads.Needs(1)) grads.Add(1, -a_grad * (*a / *b));
  });
  return out;
}

Tensor Affine(const Tensor& x, double scale, double shift) {
  Tensor out = raw::Map(kernels::Affine{.scale = scale, .shift = shift}, x);
  Record("affine", {x}, {out},
         [scale](Gradients& grads) { grads.Add(0, scale == 1 ? grads.output() : grads.output() * scale); });
  return out;
}

Tensor operator/(const Tensor& x, double value) {
  Tensor out = raw::Map(kernels::DivideBy{.divisor = value}, x);
  Record("div", {x}, {out}, [value](Gradients& grads) { grads.Add(0, grads.output() / value); });
  return out;
}

Tensor Exp(const Tensor& x) { return UnaryOp<kernels::Exp>(x); }
Tensor Log(const Tensor& x) { return UnaryOp<kernels::Log>(x); }
Tensor Sqrt(const Tensor& x) { return UnaryOp<kernels::Sqrt>(x); }
Tensor Sin(const Tensor& x) { return UnaryOp<kernels::Sin>(x); }
Tensor Cos(const Tensor& x) { return UnaryOp<kernels::Cos>(x); }
Tensor Tanh(const Tensor& x) { return UnaryOp<kernels::Tanh>(x); }
Tensor Relu(const Tensor& x) { return UnaryOp<kernels::Relu>(x); }
Tensor Silu(const Tensor& x) { return UnaryOp<kernels::Silu>(x); }
Tensor Gelu(const Tensor& x) { return UnaryOp<kernels::Gelu>(x); }
Tensor GeluTanh(const Tensor& x) { return UnaryOp<kernels::GeluTanh>(x); }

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
