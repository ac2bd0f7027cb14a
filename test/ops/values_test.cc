// Values against the standard library and worked examples, which anchors the simple ops that the op table
// composes the others from.

#include <cmath>

#include "test/support/errors.h"
#include "test/support/tensors.h"

namespace infini_train {
namespace {

using testing::ElementsAre;

RUN_ON_EACH_DEVICE(ValuesTest);

TEST_P(ValuesTest, FunctionsMatchTheStandardLibrary) {
  const std::vector<std::pair<Tensor (*)(const Tensor&), double (*)(double)>> functions = {
      {Exp, std::exp},
      {Log, std::log},
      {Sqrt, std::sqrt},
      {Sin, std::sin},
      {Cos, std::cos},
      {Tanh, std::tanh},
      {Relu, [](double x) { return x < 0 ? 0 : x; }},
      {Silu, [](double x) { return x / (1 + std::exp(-x)); }},
      {Gelu, [](double x) { return x * (1 + std::erf(x / std::sqrt(2))) / 2; }},
      {GeluTanh,
       [](double x) { return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2; }}};
  std::vector<float> inputs = {0, 88.5, 89, -100, 1e4, -1e4, INFINITY, NAN};
  for (int i = -2000; i <= 2000; ++i) inputs.push_back(i * 0.0107F);

  for (size_t f = 0; f < functions.size(); ++f) {
    const std::vector<float> actual = functions[f].first(Floats(inputs, device())).ToVector();
    for (size_t i = 0; i < inputs.size(); ++i) {
      const auto expected = static_cast<float>(functions[f].second(inputs[i]));
      if (actual[i] == expected || (std::isnan(expected) && std::isnan(actual[i]))) continue;
      ASSERT_NEAR(actual[i], expected, 1e-7 + 1e-5 * std::abs(expected))
          << "function " << f << " of " << inputs[i];
    }
  }
}

TEST_P(ValuesTest, ArithmeticBroadcastsAndPromotes) {
  const Tensor column = Reshape(Floats({2, 4}, device()), {2, 1});
  const Tensor row = To(Floats({1, 2, 8}, device()), DType::kBFloat16);
  EXPECT_THAT((column + row).ToVector(), ElementsAre(3, 4, 10, 5, 6, 12));
  EXPECT_THAT((column - row).ToVector(), ElementsAre(1, 0, -6, 3, 2, -4));
  EXPECT_THAT((column * row).ToVector(), ElementsAre(2, 4, 16, 4, 8, 32));
  EXPECT_THAT((column / row).ToVector(), ElementsAre(2, 1, 0.25, 4, 2, 0.5));
  EXPECT_THAT((1 - row / 2).ToVector(), ElementsAre(0.5, 0, -3));
  EXPECT_EQ((column + row).dtype(), DType::kFloat32);
  EXPECT_EQ((row * Sum(column)).dtype(), DType::kBFloat16);
  EXPECT_THAT(Sum(column * row, 0).ToVector(), ElementsAre(6, 12, 48));
  EXPECT_THAT(Mean(column * row, 0).ToVector(), ElementsAre(3, 6, 24));
  EXPECT_THAT(Matmul(column * row, Transpose(column + row)).ToVector(), ElementsAre(182, 226, 364, 452));
  EXPECT_THAT(Cat({column, column * row}, 1).ToVector(), ElementsAre(2, 2, 4, 16, 4, 4, 8, 32));
}

TEST_P(ValuesTest, LargeScoresDoNotOverflow) {
  const Tensor logits = Reshape(Floats({1e4, 1e4, -INFINITY, -1e4}, device()), {1, 4});
  EXPECT_NEAR(CrossEntropy(logits, Zeros({1}, DType::kInt64, device())).Item(), std::log(2), 1e-3);

  // Each token's key matches its own query far better than any other does, so it gets its own value back.
  const Tensor head = Normal({1, 150, 1, 64}, RandomKey(1), 20, DType::kBFloat16, device());
  EXPECT_LT(RelativeError(CausalAttention(Cat({head, head, head}, 2), 1), head), 1e-3);
}

TEST_P(ValuesTest, IndicesOutOfRangeAreErrors) {
  const Tensor table = Zeros({5, 4}, DType::kFloat32, device());
  EXPECT_ERROR(Embedding(Full({2}, 5, DType::kInt64, device()), table).ToVector(), "5");
  EXPECT_ERROR(Embedding(Full({2}, -1, DType::kInt32, device()), table).ToVector(), "-1");
  EXPECT_ERROR(CrossEntropy(table, Full({5}, 3, DType::kInt64, device()), {.classes = 3}).Item(), "3");
  EXPECT_EQ(Sum(table).Item(), 0);  // The device is still usable.
}

TEST_P(ValuesTest, NormalIsNormalAndTheSameOnEveryDevice) {
  const Tensor x = Normal({1 << 20}, RandomKey(5), 2, DType::kFloat32, device());
  EXPECT_EQ(x.ToVector(), Normal({1 << 20}, RandomKey(5), 2).ToVector());
  std::vector<float> sorted = x.ToVector();
  std::sort(sorted.begin(), sorted.end());
  double distance = 0;  // Kolmogorov and Smirnov's, which chance takes past 0.002 once in a thousand keys.
  for (size_t i = 0; i < sorted.size(); ++i) {
    distance =
        std::max(distance, std::abs(std::erfc(-sorted[i] / std::sqrt(8)) / 2 - (i + 0.5) / sorted.size()));
  }
  EXPECT_LT(distance, 0.002);
}

// 2^31 bfloat16 logits and their gradient take 13 GiB.
TEST_P(ValuesTest, TensorsPastTwoToThe31ElementsAreRight) {
  constexpr int64_t kClasses = 1 << 16;
  constexpr int64_t kRows = (1 << 15) + 3;
  try {
    const Tensor logits = Zeros({kRows, kClasses}, DType::kBFloat16, device());
    const Tensor last_row = Narrow(logits, 0, kRows - 1, 1);
    Fill(Narrow(last_row, 1, 7, 1), 2);
    AddInto(logits, Full({kClasses}, 0.5, DType::kBFloat16, device()), 0);
    EXPECT_EQ(Sum(logits).Item(), 2);
    EXPECT_EQ(Sum(logits, 0).ToVector()[7], 2);
    EXPECT_EQ((Transpose(Narrow(logits, 1, 5, 3)) * 2).ToVector().back(), 4);

    const Tensor targets = Full({kRows}, -100, DType::kInt64, device());
    Fill(Narrow(targets, 0, kRows - 1, 1), 7);
    const Tensor loss = CrossEntropy(logits.set_requires_grad(), targets);
    EXPECT_NEAR(loss.Item(), std::log(kClasses - 1 + std::exp(2)) - 2, 1e-4);
    Backward(loss);
    EXPECT_NEAR(Narrow(logits.grad(), 0, kRows - 1, 1).ToVector()[7], -1, 1e-2);
    EXPECT_EQ(Sum(Narrow(logits.grad(), 0, 0, kRows - 1)).Item(), 0);

    // The head's three products. A CPU would take long over all classes, so it strides past most.
    const int64_t classes = device() == Device::Cpu() ? 8 : kClasses;
    const Tensor grad = Narrow(logits.grad(), 1, 0, classes);
    const Tensor x = Zeros({kRows, 8}, DType::kBFloat16, device());
    const Tensor weight = Zeros({classes, 8}, DType::kBFloat16, device());
    Fill(Select(x, 0, kRows - 1), 1);
    Fill(Select(weight, 0, 7), 0.25);
    EXPECT_EQ(Select(Linear(x, weight), 0, kRows - 1).ToVector()[7], 2);
    EXPECT_NEAR(Matmul(grad, weight).ToVector().back(), -0.25, 1e-2);
    EXPECT_NEAR(Select(Matmul(Transpose(grad), x), 0, 7).ToVector()[0], -1, 1e-2);
  } catch (const OutOfMemory& error) {
    GTEST_SKIP() << error.what();
  }
  CachingAllocator::Of(device()).ReleaseCache();
}

}  // namespace
}  // namespace infini_train
