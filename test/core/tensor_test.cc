#include <cmath>
#include <limits>

#include "infini_train/core/view.h"
#include "test/support/errors.h"
#include "test/support/tensors.h"

namespace infini_train {
namespace {

using testing::ElementsAre;

RUN_ON_EACH_DEVICE(TensorTest);

TEST_P(TensorTest, ViewsShareMemory) {
  const Tensor x = Reshape(Arange(6, DType::kFloat32, device()), {2, 3});
  EXPECT_THAT(Transpose(x).ToVector(), ElementsAre(0, 3, 1, 4, 2, 5));
  Fill(Narrow(Transpose(x), 0, 1, 1), 9);
  EXPECT_THAT(x.ToVector(), ElementsAre(0, 9, 2, 3, 9, 5));
  EXPECT_THAT(Expand(Narrow(x, 1, 2, 1), {2, 2}).ToVector(), ElementsAre(2, 2, 5, 5));
}

TEST_P(TensorTest, CopiesBetweenOverlappingViews) {
  const Tensor x = Arange(5000, DType::kInt32, device());
  CopyInto(Narrow(x, 0, 1, 4999), Narrow(x, 0, 0, 4999));
  EXPECT_EQ(Narrow(x, 0, 1, 4999).ToVector<int32_t>(), Arange(4999).ToVector<int32_t>());
}

TEST_P(TensorTest, ConvertsBetweenDTypes) {
  constexpr int64_t kBig = (int64_t{1} << 60) + 1;  // No double holds it.
  EXPECT_EQ(Clone(Full({}, kBig, DType::kInt64, device())).Item<int64_t>(), kBig);
  EXPECT_EQ(To(Full({}, 16777217, DType::kInt32, device()), DType::kFloat64).Item<double>(), 16777217);
  const Tensor x = Floats({-2.75, 0, 0.5, 300}, device());
  EXPECT_THAT(To(x, DType::kInt64).ToVector<int64_t>(), ElementsAre(-2, 0, 0, 300));
  EXPECT_THAT(To(x, DType::kBool).ToVector<int32_t>(), ElementsAre(1, 0, 1, 1));
  EXPECT_THAT(To(To(x, DType::kFloat16), DType::kBFloat16).ToVector(), ElementsAre(-2.75, 0, 0.5, 300));
}

TEST_P(TensorTest, StreamsWaitForEachOther) {
  const Stream main = Stream::Current(device());
  const Stream side = Stream::Create(device());
  const Tensor x = Zeros({1 << 22}, DType::kFloat32, device());
  side.WaitFor(main);
  {
    const StreamGuard guard(side);
    EXPECT_EQ(Stream::Current(device()), side);
    for (int i = 0; i < 20; ++i) AddInto(x, Ones({}, DType::kFloat32, device()));
  }
  EXPECT_EQ(Stream::Current(device()), main);
  main.WaitFor(side);
  EXPECT_EQ(Mean(x).Item(), 20);
}

TEST(Tensor, ReshapeOfAnyViewKeepsTheOrder) {
  const std::vector<Shape> targets = {{-1}, {2, -1}, {-1, 4}, {3, 2, -1}, {1, -1, 1, 2}, {2, 2, 3, -1}};
  int views = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const auto draw = [&](int index, int limit) {
      return static_cast<int>(RandomKey(seed).Bits(index) % limit);
    };
    const Tensor whole = Reshape(Arange(4 * 6 * 2 * 4), {4, 6, 2, 4});
    const Tensor x = Transpose(Narrow(whole, 3 * draw(0, 2), draw(1, 3), 2), draw(2, 4), draw(3, 4));
    const Tensor reshaped = Reshape(x, targets[draw(4, targets.size())]);
    ASSERT_EQ(reshaped.ToVector(), x.ToVector()) << "seed " << seed;
    views += reshaped.storage() == x.storage() && !x.is_contiguous();
  }
  EXPECT_GT(views, 0);
}

TEST(Tensor, MistakesAreNamed) {
  const Tensor x = Zeros({2, 3});
  EXPECT_ERROR(Matmul(x, Zeros({4, 5})), "[matmul] shapes (2,3) and (4,5) do not match");
  EXPECT_ERROR(x + Zeros({2}), "[add] shapes (2,3) and (2) do not broadcast");
  EXPECT_ERROR(Reshape(x, {-1, 4}), "shape (2,3) does not fit (-1,4)");
  EXPECT_ERROR(Narrow(x, 1, 2, 2), "outside dimension 1 of (2,3)");
  EXPECT_ERROR(Sum(x, 2), "has no dimension 2");
  EXPECT_ERROR(x.data<double>(), "a float32 tensor was accessed as float64");
  EXPECT_ERROR(x.Item(), "is not a single value");
  EXPECT_ERROR(Zeros({int64_t{1} << 40, int64_t{1} << 40}), "too large");
  EXPECT_ERROR(Fill(Expand(x, {2, 2, 3}), 1), "expanded");
  EXPECT_ERROR(Exp(Tensor()), "undefined");
  EXPECT_ERROR(Device::Parse("cuda:99"), "not available");
  EXPECT_ERROR(Device::Parse("cuda:99999999999"), "is not a device");
  EXPECT_ERROR(Device::Parse("gpu"), "'gpu' is not a device");
}

// Every value converts back to itself, and the midpoint of two neighbours goes to the even one.
template <typename Half>
void CheckRounding(uint16_t infinity) {
  const auto value_of = [](int bits) {
    return static_cast<float>(BitCast<Half>(static_cast<uint16_t>(bits)));
  };
  for (int bits = 0; bits + 1 < infinity; ++bits) {
    const float middle = value_of(bits) + (value_of(bits + 1) - value_of(bits)) / 2;
    ASSERT_EQ(Half(-value_of(bits)).bits, bits | 0x8000);
    ASSERT_EQ(Half(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(Half(middle).bits, bits + bits % 2);
    ASSERT_EQ(Half(std::nextafter(middle, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(Half(std::numeric_limits<float>::max()).bits, infinity);
  EXPECT_EQ(value_of(infinity), INFINITY);
  EXPECT_TRUE(std::isnan(static_cast<float>(Half(BitCast<float>(0xffffffffU)))));
}

TEST(Half, RoundsToNearestEven) {
  EXPECT_EQ(Float16(65504).bits, 0x7bff);
  EXPECT_EQ(Float16(0x1p-24F).bits, 1);
  EXPECT_EQ(BFloat16(1).bits, 0x3f80);
  CheckRounding<Float16>(0x7c00);
  CheckRounding<BFloat16>(0x7f80);
}

}  // namespace
}  // namespace infini_train
