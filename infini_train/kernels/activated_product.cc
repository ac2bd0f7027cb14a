#include "infini_train/kernels/activated_product.h"

#include "infini_train/kernels/raw.h"

namespace infini_train::kernels {
namespace {

// Calls `body(functor)` for an activation of one variable.
template <typename Body>
void WithFunctor(Activation activation, const Body& body) {
  if (activation == Activation::kGeluTanh) return body(GeluTanh());
  if (activation == Activation::kGelu) return body(Gelu());
  body(Relu());
}

void Activate(const Tensor& active, const Tensor& hidden, Activation activation) {
  if (activation == Activation::kSwiGlu)
    return raw::MapInto(SwiGlu(), {active, raw::Half(hidden, 0), raw::Half(hidden, 1)});
  WithFunctor(activation, [&](auto functor) { raw::MapInto(functor, {active, hidden}); });
}

}  // namespace

void ActivatedProductInSteps(const ActivatedProductArgs& args) {
  raw::MatmulInto({args.hidden}, args.x, raw::Transpose(args.weight), args.bias);
  Activate(args.active, args.hidden, args.activation);
}

void ActivatedProductBackwardInSteps(const ActivatedProductBackwardArgs& args) {
  const Tensor& grad = args.hidden_grad;
  if (args.activation == Activation::kSwiGlu) {
    const Tensor active_grad = raw::Half(grad, 0);
    raw::MatmulInto({active_grad}, args.out_grad, args.weight);
    raw::MapInto(SwiGluBackward(), {raw::Half(grad, 0), raw::Half(grad, 1), active_grad,
                                    raw::Half(args.hidden, 0), raw::Half(args.hidden, 1)});
  } else {
    raw::MatmulInto({grad}, args.out_grad, args.weight);
    WithFunctor(args.activation,
                [&]<typename F>(F /*functor*/) { raw::MapInto(Chain<F>(), {grad, grad, args.hidden}); });
  }
  if (args.bias_grad.tensor.defined()) raw::SumInto(args.bias_grad, grad);
  if (args.active.defined()) Activate(args.active, args.hidden, args.activation);
}

Work ActivatedProductWork(const ActivatedProductArgs& args) {
  return {.flops = 2.0 * args.x.size(0) * args.weight.numel()};
}

Work ActivatedProductBackwardWork(const ActivatedProductBackwardArgs& args) {
  return {.flops = 2.0 * args.out_grad.size(0) * args.weight.numel()};
}

}  // namespace infini_train::kernels
