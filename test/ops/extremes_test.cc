// Values at which the fused kernels' short cuts would go wrong.

#include "test/support/tensors.h"

namespace infini_train {
namespace {

RUN_ON_EACH_DEVICE(Extremes);

// Large enough for Hopper's kernel, which takes exponentials relative to the target's logit.
TEST_P(Extremes, LinearCrossEntropyTakesLossesInTheHundreds) {
  const auto run = [](int64_t rows, int64_t classes, DType dtype, Device on) {
    const auto whole = [&](const Shape& shape, uint64_t seed) {
      return (To(RandomIds(shape, 7, seed, on), dtype) - 3).set_requires_grad();
    };
    // Logits stay whole and below 256, so that bfloat16 holds them.
    const Tensor x = whole({rows, 48}, 1), weight = whole({RoundUp(classes, 128), 48}, 2);
    const Tensor loss =
        LinearCrossEntropy(x, weight, RandomIds({rows}, classes, 3, on), {.classes = classes});
    Backward(loss);
    return std::vector{loss, x.grad(), weight.grad()};
  };
  // With few rows, the weight's gradient is left to backward.
  for (const auto& [rows, classes] : {std::pair{300, 7001}, {45, 50257}}) {
    const std::vector actual = run(rows, classes, DType::kBFloat16, device());
    const std::vector exact = run(rows, classes, DType::kFloat64, Device::Cpu());
    EXPECT_GT(exact[0].Item(), 90);
    EXPECT_LT(RelativeError(actual[0], exact[0]), 1e-5);
    for (const int i : {1, 2}) EXPECT_LT(RelativeError(actual[i], exact[i]), 1e-2);
  }
}

// Backward divides the result by the weight.
TEST_P(Extremes, RmsNormLearnsAWeightOfZero) {
  const auto run = [](DType dtype, Device on) {
    const Tensor x = To(To(Normal({9, 4}, RandomKey(1), 1, DType::kBFloat16), dtype), on).set_requires_grad();
    const Tensor weight = To(Floats({0, 1, -1e-30F, 2}, on), dtype).set_requires_grad();
    Backward(Sum(RmsNorm(x, weight) * x.Detach() + RmsNorm(x, weight)));
    return std::vector{x.grad(), weight.grad()};
  };
  const std::vector actual = run(DType::kBFloat16, device()), exact = run(DType::kFloat64, Device::Cpu());
  for (const int i : {0, 1}) EXPECT_LT(RelativeError(actual[i], exact[i]), 1.5e-2);
}

}  // namespace
}  // namespace infini_train
