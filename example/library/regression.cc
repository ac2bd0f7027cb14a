// A model of one's own, from the library alone: a small network learns a sine wave.

#include <cstdio>

#include "infini_train/infini_train.h"

namespace infini_train {
namespace {

class Mlp : public nn::Module {
 public:
  Tensor Forward(const Tensor& x) const { return down_(Tanh(up_(x))); }

 private:
  nn::Child<nn::Linear> up_ = AddChild<nn::Linear>("up", 1, 64);
  nn::Child<nn::Linear> down_ = AddChild<nn::Linear>("down", 64, 1);
};

float FitSine(Device device) {
  Mlp model;
  model.Initialize(device, /*seed=*/1);
  optim::AdamW optimizer(model.Parameters(), {.learning_rate = 1e-2});

  const Tensor x = Tensor::Empty({256, 1}, DType::kFloat32, device);
  Tensor loss;
  RepeatedWork step(device, [&] {
    optimizer.ZeroGrad();
    const Tensor error = model.Forward(x) - Sin(2 * x);
    loss = Mean(error * error);
    Backward(loss);
    optimizer.Step(loss);
  });
  for (int i = 0; i < 2000; ++i) {
    CopyInto(x, Normal(x.shape(), RandomKey(i), 0.7, DType::kFloat32, device));
    step.Run();
  }
  return loss.Item();
}

}  // namespace
}  // namespace infini_train

int main() try {
  std::printf("mean squared error %.4f\n", infini_train::FitSine(infini_train::Device::Parse("auto")));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
