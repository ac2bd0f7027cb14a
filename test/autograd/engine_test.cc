#include "test/support/errors.h"
#include "test/support/tensors.h"

namespace infini_train {
namespace {

using testing::ElementsAre;

Tensor Leaf(const std::vector<float>& values) { return Floats(values).set_requires_grad(); }

TEST(Engine, UnusedBranchesAndOutputsDoNotBlockGradients) {
  const Tensor x = Leaf({1, 2, 3});
  const Tensor shared = x * 2;
  const Tensor unused = Exp(shared);
  const Tensor kept = Split(shared, {1, 2}, 0)[1];
  Backward(Sum(kept * kept));
  EXPECT_THAT(x.grad().ToVector(), ElementsAre(0, 16, 24));
}

TEST(Engine, AddGivesGradientsThatShareNoStorage) {
  const Tensor a = Leaf({1, 2});
  const Tensor b = Leaf({3, 4});
  Backward(Sum((a + b) * 3));
  EXPECT_NE(a.grad().storage(), b.grad().storage());
  Fill(a.grad(), 0);
  EXPECT_THAT(b.grad().ToVector(), ElementsAre(3, 3));
}

TEST(Engine, AccumulatingNeverWritesToASharedGradient) {
  const Tensor x = Leaf({1, 2});
  const Tensor a = x * 2;
  const Tensor b = x * 3;
  const Tensor more = a * 5;
  const Tensor sum = a + b;  // Runs first, and hands one tensor to both.
  const Tensor grad = Floats({1, 1});
  Backward(std::vector{sum, more}, std::vector{grad, grad});
  EXPECT_THAT(x.grad().ToVector(), ElementsAre(15, 15));
  EXPECT_THAT(grad.ToVector(), ElementsAre(1, 1));
}

TEST(Engine, ChangingASavedTensorOrItsViewThrows) {
  const Tensor x = Leaf({1, 2});
  const Tensor factor = Floats({3, 4});
  const Tensor loss = Sum(x * factor);
  Fill(Narrow(factor, 0, 1, 1), 0);
  EXPECT_ERROR(Backward(loss), "[mul backward] a float32 tensor of shape (2) was changed in place");

  const Tensor second = Sum(Exp(x));
  EXPECT_ERROR(Fill(x, 0), "use NoGrad");
  x.mutable_data<float>()[0] = 0;
  EXPECT_ERROR(Backward(second), "changed in place");
}

TEST(Engine, DeepGraphsRunAndAreFreed) {
  const Tensor x = Leaf({0});
  for (const bool run : {true, false}) {
    Tensor y = x;
    for (int i = 0; i < 100'000; ++i) y = i % 2 == 0 ? y + x : (y + y) * 0.5;
    if (run) Backward(y);
  }
  EXPECT_EQ(x.grad().Item(), 50'001);
}

TEST(Engine, FreesSavedTensorsAsItGoes) {
  const Tensor x = Zeros({1 << 16}).set_requires_grad();
  const int64_t before = CachingAllocator::Of({}).stats().used;
  const Tensor loss = Sum(Sin(Sin(Sin(Sin(x)))));
  EXPECT_GE(CachingAllocator::Of({}).stats().used, before + 3 * x.bytes());
  Backward(loss);
  EXPECT_LT(CachingAllocator::Of({}).stats().used, before + 2 * x.bytes());  // The gradient remains.
  EXPECT_ERROR(Backward(loss), "see retain_graph");
}

TEST(Engine, AccumulatesUntilZeroGrad) {
  const Tensor x = Leaf({1});
  EXPECT_FALSE(x.grad().defined());
  Backward(x * 2);
  Backward(x * 3);
  EXPECT_EQ(x.grad().Item(), 5);
  x.ZeroGrad();
  EXPECT_FALSE(x.grad().defined());
  Backward(x * 4);
  EXPECT_EQ(x.grad().Item(), 4);
}

TEST(Engine, SignalsEachLeafOnceWhenItsGradientIsComplete) {
  const Tensor early = Leaf({2});
  const Tensor late = Leaf({3});
  std::vector<float> seen;
  early.autograd()->on_grad_ready = [&] { seen.push_back(early.grad().Item()); };
  late.autograd()->on_grad_ready = [&] { seen.push_back(late.grad().Item()); };
  Backward((early * early) * late + early);
  EXPECT_THAT(seen, ElementsAre(4, 13));
}

TEST(Engine, NoGradRecordsNothing) {
  const Tensor x = Leaf({1});
  {
    const NoGrad no_grad;
    EXPECT_ERROR(Backward(x * 2), "depends on nothing");
  }
  EXPECT_TRUE((x * 2).requires_grad());
}

TEST(Autocast, LowersProductsAndKeepsGradientsInFloat32) {
  const Tensor x = Normal({5, 8}, RandomKey(1));
  const Tensor weight = Normal({3, 8}, RandomKey(2)).set_requires_grad();
  const Tensor exact = Linear(x, weight);
  EXPECT_ERROR(Linear(To(x, DType::kBFloat16), weight), "convert one or use Autocast");

  const Autocast autocast(DType::kBFloat16);
  const Tensor lowered = Linear(x, weight);
  EXPECT_EQ(lowered.dtype(), DType::kBFloat16);
  EXPECT_LT(RelativeError(lowered, exact), 1e-2);
  Backward(Sum(lowered));
  EXPECT_EQ(weight.grad().dtype(), DType::kFloat32);
  EXPECT_LT(RelativeError(weight.grad(), Expand(Sum(x, 0), {3, 8})), 1e-2);

  Fill(weight.Detach(), 0);  // The cached 16-bit copy must follow.
  EXPECT_EQ(Sum(Linear(x, weight)).Item(), 0);
}

}  // namespace
}  // namespace infini_train
