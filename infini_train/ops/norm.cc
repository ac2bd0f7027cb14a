#include "infini_train/ops/norm.h"

#include "infini_train/autograd/graph.h"
#include "infini_train/kernels/raw.h"

namespace infini_train {
namespace {

using autograd::Gradients;
using autograd::Saved;

Tensor DenseRows(const Tensor& x) { return x.defined() ? raw::Rows(raw::Contiguous(x)) : x; }

void CheckNorm(const Tensor& x, const Tensor& branch, const Tensor& weight, const Tensor& bias) {
  CheckSameDevice("norm", {x, branch, weight, bias});
  INFINI_CHECK(IsFloating(x.dtype()), "[norm] needs a floating tensor, not {}", x.dtype());
  const Shape row = {x.size(-1)};
  INFINI_CHECK(weight.shape() == row && (!bias.defined() || bias.shape() == row),
               "[norm] the weight and bias for an input of shape {} must have shape {}", x.shape(), row);
  INFINI_CHECK(!branch.defined() || branch.shape() == x.shape(), "[norm] shapes {} and {} do not match",
               x.shape(), branch.shape());
  for (const Tensor* other : {&branch, &weight, &bias}) {
    INFINI_CHECK(!other->defined() || Widen(other->dtype()) == Widen(x.dtype()),
                 "[norm] cannot mix {} with {}", x.dtype(), other->dtype());
  }
}

// Inputs are x, the branch, the weight and the bias. Outputs are the sum and its norm.
struct NormBackward {
  void operator()(Gradients& grads) const {
    const Tensor& grad = grads.output(1);
    Tensor x_grad = grads.output(0);
    Tensor branch_grad;
    if (grad.defined() && grad.numel() > 0) {
      x_grad = Tensor::Empty(grad.shape(), x_grad_dtype, grad.device());
      if (grads.Needs(1) && branch_dtype != x_grad_dtype)
        branch_grad = Tensor::Empty(grad.shape(), branch_dtype, grad.device());
      kernels::norm_backward(grad.device(), {.x_grad = DenseRows(x_grad),
                                             .branch_grad = DenseRows(branch_grad),
                                             .weight_grad = grads.Into(2),
                                             .bias_grad = grads.Into(3),
                                             .out_grad = DenseRows(grad),
                                             .sum_grad = DenseRows(grads.output(0)),
                                             .normalized = *normalized,
                                             .inverse_std = inverse_std,
                                             .weight = *weight,
                                             .center = center,
                                             .weighted = weighted});
    } else if (grad.defined()) {
      for (int input : {0, 1, 2, 3}) grads.Add(input, grad);  // An empty sum: zeros.
    }
    grads.Add(0, x_grad);
    grads.Add(1, branch_grad.defined() ? branch_grad : x_grad);
  }

  Saved weight, normalized;
  Tensor inverse_std;
  DType x_grad_dtype, branch_dtype;
  bool center, weighted;
};

}  // namespace

Normed AddNorm(const Tensor& x, const Tensor& branch, const Tensor& weight, const Tensor& bias,
               NormOptions options) {
  CheckNorm(x, branch, weight, bias);
  const bool center = options.kind == NormKind::kLayer;
  const bool recording = autograd::IsRecording({x, branch, weight, bias});
  const Tensor rows = DenseRows(x);
  const Tensor out = Tensor::Empty(x.shape(), autograd::ComputeDType(x.dtype()), x.device());
  // Beside the rounding of float8 products, that of a 16-bit stream does not show.
  const bool narrows = branch.defined() && autograd::current_mode.float8 != nullptr;
  const Tensor sum = branch.defined() ? (narrows ? branch : x).NewEmpty(x.shape()) : Tensor();
  // Backward needs only the normalised values, which under autocast are half the size of the sum. Where it
  // can work them out from the result, which the next layer keeps anyway, they take no room at all.
  const bool weighted = !bias.defined() && out.dtype() == DType::kBFloat16;
  const Tensor normalized = recording && !weighted ? out.NewEmpty(rows.shape()) : Tensor();
  const Tensor inverse_std = Tensor::Empty({rows.size(0)}, Widen(x.dtype()), x.device());
  const Tensor gain = raw::Contiguous(weight);
  if (x.numel() > 0) {
    kernels::norm(x.device(), {.out = DenseRows(out),
                               .sum = DenseRows(sum),
                               .normalized = normalized,
                               .inverse_std = inverse_std,
                               .x = rows,
                               .branch = DenseRows(branch),
                               .weight = gain,
                               .bias = bias.defined() ? raw::Contiguous(bias) : bias,
                               .epsilon = options.epsilon,
                               .center = center});
  }

  // The stream's gradient is bfloat16 where the branches are, which nearly halves backward's traffic.
  const DType branch_dtype = (branch.defined() ? branch : x).dtype();
  const DType grad_dtype = branch_dtype == DType::kBFloat16 ? branch_dtype : x.dtype();
  autograd::Record("norm", {x, branch, weight, bias}, {sum, out},
                   NormBackward{Saved(gain), Saved(weighted ? DenseRows(out) : normalized), inverse_std,
                                grad_dtype, branch_dtype, center, weighted},
                   {.reads_any_dtype = true});
  if (recording) out.autograd()->node->inputs[0].PreferDType(grad_dtype);
  return {branch.defined() ? sum : x, out};
}

}  // namespace infini_train
