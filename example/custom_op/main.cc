// Checks an op of one's own against the library's, and trains a network with it.

#include <cmath>

#include "infini_train/autograd/engine.h"
#include "infini_train/nn/layers.h"
#include "infini_train/ops/ops.h"
#include "infini_train/optim/optimizer.h"
#include "snake.h"

namespace infini_train {
namespace {

class SnakeNetwork : public nn::Module {
 public:
  Tensor Forward(const Tensor& x) const { return down_(custom_op::Snake(up_(x), frequency_)); }

 private:
  nn::Child<nn::Linear> up_ = AddChild<nn::Linear>("up", 1, 32);
  Tensor frequency_ = AddParameter("frequency", {32}, {.mean = 3});
  nn::Child<nn::Linear> down_ = AddChild<nn::Linear>("down", 32, 1);
};

// The op minus its composition from the library's ops is zero, and so are the gradients of that.
void CheckSnake(Device device) {
  const Tensor x = Normal({5, 8}, RandomKey(1), 1, DType::kFloat32, device).set_requires_grad();
  const Tensor a = (2 + Normal({8}, RandomKey(2), 0.3, DType::kFloat32, device)).set_requires_grad();
  const Tensor difference = custom_op::Snake(x, a) - (x + Sin(a * x) * Sin(a * x) / a);
  Backward(Sum(difference * x.Detach()));
  for (const Tensor& zeros : {difference, x.grad(), a.grad()}) {
    for (const float error : zeros.ToVector())
      INFINI_CHECK(std::abs(error) < 1e-4, "snake is off by {}", error);
  }
  fmt::print("values and gradients are right on {}\n", device);
}

void FitWave(Device device) {
  SnakeNetwork model;
  model.Initialize(device, /*seed=*/1);
  optim::AdamW optimizer(model.Parameters(), {.learning_rate = 1e-2});
  const Tensor x = Normal({128, 1}, RandomKey(3), 1, DType::kFloat32, device);
  for (int step = 0; step <= 500; ++step) {
    optimizer.ZeroGrad();
    const Tensor error = model.Forward(x) - Sin(4 * x), loss = Mean(error * error);
    Backward(loss);
    optimizer.Step(loss);
    if (step % 100 == 0) fmt::print("step {:3} | loss {:.6f}\n", step, loss.Item());
  }
}

}  // namespace
}  // namespace infini_train

int main() try {
  const auto device = infini_train::Device::Parse("auto");
  infini_train::CheckSnake(device);
  infini_train::FitWave(device);
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
