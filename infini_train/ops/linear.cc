#include "infini_train/ops/linear.h"

#include "infini_train/autograd/graph.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/ops/projection.h"
#include "infini_train/ops/shape.h"

namespace infini_train {
namespace {

using autograd::Gradients;
using autograd::Record;
using autograd::Saved;

DType ProductDType(std::string_view op, const Tensor& a, const Tensor& b) {
  const DType dtype = autograd::ComputeDType(a.dtype());
  INFINI_CHECK(IsFloating(dtype) && dtype == autograd::ComputeDType(b.dtype()),
               "[{}] cannot multiply {} by {}; convert one or use Autocast", op, a.dtype(), b.dtype());
  return dtype;
}

// a b without recording, for operands of one dtype.
Tensor BroadcastProduct(const Tensor& a, const Tensor& b) {
  const auto leading = [](const Tensor& x) { return x.shape().Without(-1).Without(-1); };
  const Shape batch = BroadcastShapes("matmul", leading(a), leading(b));
  const auto batch_of = [&](int64_t rows, int64_t columns) {
    Shape shape = batch;
    shape.push_back(rows);
    shape.push_back(columns);
    return shape;
  };
  const auto stacked = [&](const Tensor& x) {
    return raw::Reshape(raw::Expand(x, batch_of(x.size(-2), x.size(-1))),
                        {batch.numel(), x.size(-2), x.size(-1)});
  };
  Tensor out = a.NewEmpty(batch_of(a.size(-2), b.size(-1)));
  if (b.rank() == 2) {
    raw::MatmulInto({raw::Rows(out)}, raw::Rows(a), b);
  } else {
    raw::MatmulInto({stacked(out)}, stacked(a), stacked(b));
  }
  return out;
}

}  // namespace

Tensor Matmul(const Tensor& a, const Tensor& b) {
  CheckSameDevice("matmul", {a, b});
  INFINI_CHECK(a.rank() >= 1 && b.rank() >= 1 && a.size(-1) == b.size(b.rank() == 1 ? 0 : -2),
               "[matmul] shapes {} and {} do not match", a.shape(), b.shape());
  if (b.rank() == 1) return Squeeze(Matmul(a, Unsqueeze(b, 1)), -1);
  if (a.rank() == 1) return Squeeze(Matmul(Unsqueeze(a, 0), b), -2);
  const DType dtype = ProductDType("matmul", a, b);
  const Tensor left = raw::Cast(a, dtype);
  const Tensor right = raw::CastWeight(b, dtype);
  Tensor out = BroadcastProduct(left, right);
  Record("matmul", {a, b}, {out}, [a = Saved(left), b = Saved(right)](Gradients& grads) {
    if (grads.Needs(0)) grads.Add(0, BroadcastProduct(grads.output(), raw::Transpose(*b)));
    if (grads.Needs(1)) grads.Add(1, BroadcastProduct(raw::Transpose(*a), grads.output()));
  });
  return out;
}

DType CheckLinear(std::string_view op, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  CheckSameDevice(op, {x, weight, bias});
  INFINI_CHECK(x.rank() >= 1 && weight.rank() == 2 && x.size(-1) == weight.size(1),
               "[{}] an input of shape {} does not match a weight of shape {}", op, x.shape(),
               weight.shape());
  INFINI_CHECK(!bias.defined() || bias.shape() == Shape{weight.size(0)},
               "[{}] a bias of shape {} does not match a weight of shape {}", op, bias.shape(),
               weight.shape());
  return ProductDType(op, x, weight);
}

Tensor Linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return Linear(x, LinearWeights{weight, bias});
}

Tensor Linear(const Tensor& x, const LinearWeights& weights) {
  Projection layer("linear", x, weights, 1, x.numel() > 0 && Projection::AllowsFloat8(weights));
  Tensor out = Tensor::Empty(x.shape().With(-1, weights.weight.size(0)), layer.dtype(), x.device());
  raw::ProductInto({out}, layer.Forward(raw::Rows(x)));
  Record("linear", {x, weights.weight, weights.bias, weights.update.a, weights.update.b}, {out},
         [layer = std::move(layer)](Gradients& grads) {
           const Projection::Gradient grad = layer.Backward(grads, raw::Rows(grads.output()));
           if (grads.Needs(0)) raw::ProductInto(grads.Into(0), layer.InputGrad(grad));
           layer.WriteWeightGrads(grads, grad);
         });
  return out;
}

}  // namespace infini_train
