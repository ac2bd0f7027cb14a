#include "snake.h"

#include <mutex>

#include "infini_train/autograd/graph.h"
#include "infini_train/kernels/cpu/map.h"
#include "infini_train/kernels/raw.h"

namespace custom_op {

namespace autograd = infini_train::autograd;
namespace kernels = infini_train::kernels;
namespace raw = infini_train::raw;
using infini_train::DeviceType;
using infini_train::Tensor;

namespace {

void RegisterSnake() {
  kernels::map<SnakeForward>.Register(DeviceType::kCpu, kernels::cpu::Map<SnakeForward>);
  kernels::map<SnakeBackward>.Register(DeviceType::kCpu, kernels::cpu::Map<SnakeBackward>);
#ifdef CUSTOM_OP_CUDA
  RegisterSnakeOnCuda();
#endif
}

}  // namespace

Tensor Snake(const Tensor& x, const Tensor& a) {
  static std::once_flag registered;
  std::call_once(registered, RegisterSnake);

  Tensor out = raw::Map(SnakeForward(), x, a);
  autograd::Record("snake", {x, a}, {out},
                   [x = autograd::Saved(x), a = autograd::Saved(a)](autograd::Gradients& grads) {
                     const Tensor& grad = grads.output();
                     const Tensor x_grad = grad.NewEmpty(grad.shape()), a_grad = grad.NewEmpty(grad.shape());
                     raw::MapInto(SnakeBackward(), {x_grad, a_grad, grad, *x, *a});
                     grads.Add(0, x_grad);
                     grads.Add(1, a_grad);  // The engine sums over whatever was broadcast.
                   });
  return out;
}

}  // namespace custom_op
