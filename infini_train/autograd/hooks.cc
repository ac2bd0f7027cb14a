#include "infini_train/autograd/hooks.h"

namespace infini_train::autograd {

HookHandle OnGradient(const Tensor& x, std::function<Tensor(const Tensor& grad)> hook) {
  INFINI_CHECK(x.requires_grad(), "[hook] this tensor does not require a gradient");
  return x.autograd()->grad_hooks.Add(std::move(hook));
}

HookHandle OnOp(OpHook hook) { return OpHooks().Add(std::move(hook)); }
HookHandle OnOpBackward(OpHook hook) { return OpBackwardHooks().Add(std::move(hook)); }

Hooks<void(const OpTensors&)>& OpHooks() {
  thread_local Hooks<void(const OpTensors&)> hooks;
  return hooks;
}

Hooks<void(const OpTensors&)>& OpBackwardHooks() {
  thread_local Hooks<void(const OpTensors&)> hooks;
  return hooks;
}

}  // namespace infini_train::autograd
