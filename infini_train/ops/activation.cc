#include "infini_train/ops/activation.h"

#include "infini_train/kernels/general.h"
#include "infini_train/ops/pointwise.h"

namespace infini_train {
namespace {

Tensor SoftmaxAlong(std::string_view op, const Tensor& x, int dim, bool log) {
  INFINI_CHECK(IsFloating(x.dtype()), "[{}] needs a floating tensor, not {}", op, x.dtype());
  dim = CheckDim(op, x.shape(), dim);
  const auto turned = [dim](const Tensor& any) { return raw::Transpose(any, dim, -1); };
  const auto rows = [turned](const Tensor& any) { return raw::Rows(raw::Contiguous(turned(any))); };
  Tensor out = turned(x.NewEmpty(turned(x).shape()));
  if (x.numel() > 0) kernels::softmax(x.device(), rows(out), rows(x), log);
  autograd::Record(op, {x}, {out}, [=, out = autograd::Saved(out)](autograd::Gradients& grads) {
    const Tensor grad = turned(out->NewEmpty(turned(*out).shape()));
    if (grad.numel() > 0)
      kernels::softmax_backward(grad.device(), rows(grad), rows(grads.output()), rows(*out), log);
    grads.Add(0, grad);
  });
  return out;
}

}  // namespace

Tensor Sigmoid(const Tensor& x) { return pointwise::Unary<kernels::Sigmoid>(x); }
Tensor LogSigmoid(const Tensor& x) { return pointwise::Unary<kernels::LogSigmoid>(x); }
Tensor Softplus(const Tensor& x) { return pointwise::Unary<kernels::Softplus>(x); }
Tensor Mish(const Tensor& x) { return pointwise::Unary<kernels::Mish>(x); }
Tensor Hardswish(const Tensor& x) { return pointwise::Unary<kernels::Hardswish>(x); }
Tensor LeakyRelu(const Tensor& x, double negative_slope) {
  return pointwise::Binary<kernels::LeakyRelu>(x, negative_slope);
}
Tensor Elu(const Tensor& x, double alpha) { return pointwise::Binary<kernels::Elu>(x, alpha); }

Tensor Softmax(const Tensor& x, int dim) { return SoftmaxAlong("softmax", x, dim, false); }
Tensor LogSoftmax(const Tensor& x, int dim) { return SoftmaxAlong("log_softmax", x, dim, true); }

}  // namespace infini_train
