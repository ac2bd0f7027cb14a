#include "infini_train/ops/feed_forward.h"

#include "infini_train/autograd/graph.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/ops/elementwise.h"
#include "infini_train/ops/linear.h"

namespace infini_train {

Tensor Activate(const Tensor& x, Activation activation) {
  if (activation == Activation::kGeluTanh) return GeluTanh(x);
  if (activation == Activation::kGelu) return Gelu(x);
  return activation == Activation::kRelu ? Relu(x) : SwiGlu(x);
}

Tensor FeedForward(const Tensor& x, const LinearWeights& up, Activation activation,
                   const LinearWeights& down) {
  const bool gated = activation == Activation::kSwiGlu;
  const DType dtype = CheckLinear("feed_forward", x, up.weight, up.bias);
  INFINI_CHECK(!gated || up.weight.size(0) % 2 == 0,
               "[feed_forward] a weight of shape {} does not split into gates and values", up.weight.shape());
  const Tensor rows = raw::Rows(raw::Cast(x, dtype));
  const Tensor hidden = rows.NewEmpty({rows.size(0), up.weight.size(0)});
  const Tensor active = rows.NewEmpty({rows.size(0), up.weight.size(0) / (gated ? 2 : 1)});
  CheckLinear("feed_forward", active, down.weight, down.bias);
  const Tensor up_matrix = raw::CastWeight(up.weight, dtype);
  const Tensor down_matrix = raw::CastWeight(down.weight, dtype);
  const Tensor up_bias = up.bias.defined() ? raw::CastWeight(up.bias, dtype) : up.bias;

  kernels::activated_product(x.device(), {hidden, active, rows, up_matrix, up_bias, activation});
  Tensor out = rows.NewEmpty(x.shape().With(-1, down.weight.size(0)));
  raw::MatmulInto({raw::Rows(out)}, active, raw::Transpose(down_matrix), down.bias);

  // A gated network keeps so much that its `active` is better made again.
  using autograd::Saved;
  autograd::Record(
      "feed_forward", {x, up.weight, up.bias, down.weight, down.bias}, {out},
      [activation, hidden, kept = gated ? Tensor() : active, x = Saved(rows), up = Saved(up_matrix),
       down = Saved(down_matrix)](autograd::Gradients& grads) {
        const Tensor grad = raw::Rows(grads.output());
        const Tensor hidden_grad = hidden.NewEmpty(hidden.shape());
        const bool remakes = grads.Needs(3) && !kept.defined();
        const Tensor remade = remakes ? hidden.NewEmpty({grad.size(0), down->size(1)}) : Tensor();
        kernels::activated_product_backward(
            grad.device(), {hidden_grad, grads.Into(2), remade, grad, *down, hidden, activation});
        if (grads.Needs(3)) raw::MatmulInto(grads.Into(3), raw::Transpose(grad), remakes ? remade : kept);
        grads.Add(4, grad);
        LinearBackward(grads, hidden_grad, *x, *up);
      });
  return out;
}

}  // namespace infini_train
