#include "infini_train/kernels/cuda/map.cuh"
#include "snake.h"

namespace custom_op {

void RegisterSnakeOnCuda() {
  namespace kernels = infini_train::kernels;
  kernels::map<SnakeForward>.Register(infini_train::DeviceType::kCuda, kernels::cuda::Map<SnakeForward>);
  kernels::map<SnakeBackward>.Register(infini_train::DeviceType::kCuda, kernels::cuda::Map<SnakeBackward>);
}

}  // namespace custom_op
