#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "infini_train/core/hooks.h"
#include "infini_train/core/tensor.h"

// Hooks on tensors and ops; nn::Module has its own. docs/debugging.md is the manual.
namespace infini_train::autograd {

// Calls `hook` with each backward pass's gradient of `x`, once that is complete, and for a leaf before it is
// added to grad(). The hook returns another gradient to use instead, or an undefined tensor.
HookHandle OnGradient(const Tensor& x, std::function<Tensor(const Tensor& grad)> hook);

// An op's tensors, or their gradients. Some may be undefined.
struct OpTensors {
  std::string_view name;
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;
};
using OpHook = std::function<void(const OpTensors&)>;

// Calls `hook` after each op that this thread records for a backward pass. The hook's own ops are not
// recorded.
HookHandle OnOp(OpHook hook);
// Calls `hook` after the backward pass of each op on this thread. An input's gradient is the sum so far.
HookHandle OnOpBackward(OpHook hook);

// For the graph and the engine.
Hooks<void(const OpTensors&)>& OpHooks();
Hooks<void(const OpTensors&)>& OpBackwardHooks();

}  // namespace infini_train::autograd
