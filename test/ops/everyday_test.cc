// What test/programs/ops_test.py cannot hold to PyTorch: randomness, views, messages and our own guarantees.

#include <sstream>

#include "infini_train/core/repeated_work.h"
#include "test/support/errors.h"
#include "test/support/tensors.h"

namespace infini_train {
namespace {

using testing::ElementsAre;

RUN_ON_EACH_DEVICE(EverydayTest);

TEST_P(EverydayTest, DropoutKeepsItsShareIndependentlyAndScalesIt) {
  const Tensor x = Ones({100'001}, DType::kFloat32, device()).set_requires_grad();
  ManualSeed(1);
  const Tensor first = Dropout(x, 0.75);
  const Tensor kept = To(first == 4, DType::kFloat32);
  EXPECT_TRUE(All((first == 0) | (first == 4)).Item<bool>());
  EXPECT_NEAR(Mean(kept).Item(), 0.25, 0.005);
  EXPECT_NEAR(Mean(kept * Roll(kept, 1, 0)).Item(), 0.25 * 0.25, 0.003);
  EXPECT_NEAR(Mean(kept * (Dropout(x, 0.75) == 4)).Item(), 0.25 * 0.25, 0.003);
  Backward(Sum(first));
  EXPECT_EQ(x.grad().ToVector(), first.ToVector());
  EXPECT_TRUE(Dropout(x, 0.75, /*training=*/false).IsSame(x));
  EXPECT_ERROR(Dropout(x, 1.5), "1.5 is not a probability");

  // The mask depends on the seed and the index, and not on the device, dtype or size.
  ManualSeed(1);
  EXPECT_EQ(Dropout(Ones({1000}, DType::kBFloat16), 0.75).ToVector(), Slice(first, 0, 0, 1000).ToVector());
}

TEST_P(EverydayTest, DropoutIsTheSameUnderRecomputationAndReplay) {
  const auto gradients = [&](bool recompute, bool graph) {
    const Tensor x = Normal({64}, RandomKey(1), 1, DType::kFloat32, device()).set_requires_grad();
    const auto run = [&](const TensorFunction& function, const Tensor& in) {
      return (recompute ? Recompute(function, {in}, {}) : function({in}))[0];
    };
    const auto inner = [](const std::vector<Tensor>& in) { return std::vector{Dropout(Sin(in[0]), 0.3)}; };
    const auto outer = [&](const std::vector<Tensor>& in) {
      return std::vector{Dropout(run(inner, Dropout(in[0], 0.2)), 0.1)};
    };
    RepeatedWork step(
        device(),
        [&] {
          x.ZeroGrad();
          Backward(Sum(Square(Dropout(run(outer, x), 0.1))));
        },
        graph);
    ManualSeed(7);
    std::vector<std::vector<float>> all;
    for (int i = 0; i < 5; ++i) {
      step.Run();
      all.push_back(x.grad().ToVector());
    }
    EXPECT_EQ(step.has_graph(), graph && device() != Device::Cpu());
    return all;
  };
  const auto plain = gradients(false, false);
  EXPECT_NE(plain[3], plain[4]);
  EXPECT_EQ(gradients(true, false), plain);
  EXPECT_EQ(gradients(false, true), plain);
  EXPECT_EQ(gradients(true, true), plain);
}

TEST_P(EverydayTest, RandomTensorsAreUniformAndTheSameOnEveryDevice) {
  const RandomKey key(3);
  for (DType dtype : {DType::kFloat32, DType::kBFloat16, DType::kFloat16}) {
    const Tensor x = Uniform({50'000}, key, dtype, device());
    EXPECT_EQ(x.ToVector(), Uniform({50'000}, key, dtype).ToVector());
    EXPECT_LT(Amax(x).Item(), 1);
    EXPECT_TRUE(AllClose(Sort(x).values, Linspace(0, 1, 50'000, DType::kFloat32, device()), 0, 0.012));
  }
  const Tensor counts = Sum(OneHot(RandomIntegers({30'000}, key, 3, device()), 3), 0);
  EXPECT_THAT(counts.ToVector(), testing::Each(testing::FloatNear(10'000, 300)));
  const Tensor order = RandomPermutation(100, key, device());
  EXPECT_NE(order.ToVector(), Arange(100).ToVector());
  EXPECT_EQ(Sort(order).values.ToVector(), Arange(100).ToVector());
}

TEST_P(EverydayTest, ViewsShareMemoryAndCopiesDoNot) {
  const Tensor x = Eye(3, DType::kInt32, device());
  Fill(Slice(Select(Permute(Unsqueeze(x, 0), {2, 0, 1}), 0, -1), 1, 0, 3, 2), 7);
  Fill(Diagonal(x, -1), 5);
  for (const Tensor& copy : {Repeat(x, {1, 1}), Roll(x, 0, 0), Pad(x, {}), Floor(x), Flip(x, 0)})
    Fill(copy, 9);
  EXPECT_THAT(x.ToVector(), ElementsAre(1, 0, 7, 5, 1, 0, 0, 5, 7));
}

TEST_P(EverydayTest, IntegersStayExact) {
  constexpr int64_t kLarge = (int64_t{1} << 60) + 1;
  const Tensor x = Full({2}, kLarge, DType::kInt64, device());
  EXPECT_THAT((x * 3 - x + 1).ToVector<int64_t>(), testing::Each(2 * kLarge + 1));
  EXPECT_EQ(Sum(x).Item<int64_t>(), 2 * kLarge);
  EXPECT_FALSE(Any(x == kLarge - 1).Item<bool>());
  EXPECT_EQ(Amax(Full({2}, INT64_MIN, DType::kInt64, device()) % -1).Item(), 0);
  EXPECT_ERROR(x % 0, "divisor of zero");
}

TEST_P(EverydayTest, ScatterKeepsTheLastValueAndOnlyItGetsAGradient) {
  for (int64_t count : {4, 1000, 5000}) {
    const Tensor values = Arange(count, DType::kFloat32, device()).set_requires_grad();
    const Tensor out = Scatter(Full({3}, -1, DType::kFloat32, device()), 0,
                               Arange(count, DType::kInt64, device()) % 2, values);
    EXPECT_THAT(out.ToVector(), ElementsAre(count - 2, count - 1, -1));
    Backward(Sum(out));
    EXPECT_EQ(values.grad().ToVector(), (values >= count - 2).ToVector());
  }
}

TEST_P(EverydayTest, ScatterAddsInOrderOverMoreLinesThanACacheHolds) {
  constexpr int64_t kLines = 1100, kLength = 515, kPlaces = 4096;
  const Tensor values = Normal({kLines, kLength}, RandomKey(1), 1, DType::kFloat32, device());
  const Tensor index = To(Abs(values) * 1e5, DType::kInt64) % kPlaces;
  const std::vector<float> addends = values.ToVector(), places = index.ToVector();
  std::vector<float> expected(kLines * kPlaces);
  for (size_t i = 0; i < places.size(); ++i)
    expected[i / kLength * kPlaces + std::lround(places[i])] += addends[i];
  const Tensor zeros = Zeros({kLines, kPlaces}, DType::kFloat32, device());
  EXPECT_TRUE(ScatterAdd(zeros, 1, index, values).ToVector() == expected);
}

TEST_P(EverydayTest, MistakesAreNamed) {
  const Tensor x = Zeros({2, 3}, DType::kFloat32, device());
  const Tensor index = Full({2, 1}, 41, DType::kInt64, device());
  EXPECT_ERROR(Gather(x, 1, index).ToVector(), "41");
  EXPECT_ERROR(ScatterAdd(x, 1, -index, x).ToVector(), "-41");
  EXPECT_ERROR(Where(x, x, 0), "needs a bool tensor");
  EXPECT_ERROR(Sum(x, {1, -1}), "dimension 1 twice");
  EXPECT_ERROR(MseLoss(x, Zeros({3}, DType::kFloat32, device())), "target of shape (3)");
  EXPECT_ERROR(Clamp(x, Zeros({}, DType::kFloat32, device()).set_requires_grad(), 1), "Maximum");
  EXPECT_ERROR(Conv2d(Reshape(x, {1, 1, 2, 3}), Reshape(x, {1, 2, 1, 3})), "weight of shape (1,2,1,3)");
  EXPECT_ERROR(ScaledDotProductAttention(x, x, x, {.mask = index}), "bool or floating mask");
}

TEST_P(EverydayTest, TensorsPrintReadably) {
  const auto ending = [](std::string_view shape, std::string_view dtype) {
    return fmt::format(", shape={}, dtype={}, device={})", shape, dtype, device());
  };
  EXPECT_EQ(ToString(Reshape(Floats({1.5, -20, NAN, 0.25}, device()), {2, 2})),
            "tensor([[  1.5000, -20.0000],\n"
            "        [     nan,   0.2500]]" +
                ending("(2,2)", "float32"));
  EXPECT_EQ(fmt::format("{}", Floats({1e-6, 3}, device())),
            "tensor([1.0000e-06, 3.0000e+00]" + ending("(2)", "float32"));
  EXPECT_EQ(ToString(Arange(2000, DType::kInt64, device())),
            "tensor([   0,    1,    2, ..., 1997, 1998, 1999]" + ending("(2000)", "int64"));
  EXPECT_EQ(ToString(Reshape(Floats({1, 0}, device()) > 0, {2, 1, 1})),
            "tensor([[[ true]],\n\n        [[false]]]" + ending("(2,1,1)", "bool"));
  std::ostringstream stream;
  stream << Tensor() << Tensor::Empty({2}, DType::kFloat32, Device::Meta()).set_requires_grad();
  EXPECT_EQ(stream.str(),
            "tensor(undefined)tensor(..., shape=(2), dtype=float32, device=meta, requires_grad)");
}

}  // namespace
}  // namespace infini_train
