#include "infini_train/kernels/float8.h"

#include "infini_train/autograd/float8_scaling.h"
#include "infini_train/core/repeated_work.h"
#include "infini_train/kernels/raw.h"
#include "test/support/tensors.h"

namespace infini_train {
namespace {

// Every finite value from zero up, by the formats' definition.
std::vector<float> ValuesOf(int fraction_bits, int bias, float largest) {
  std::vector<float> values = {0};
  for (int code = 1; values.back() < largest; ++code) {
    const int exponent = code >> fraction_bits, fraction = code % (1 << fraction_bits);
    const int significand = fraction + (exponent > 0 ? 1 << fraction_bits : 0);
    values.push_back(
        std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - fraction_bits));
  }
  return values;
}

template <typename T>
void ExpectFormat(const std::vector<float>& values) {
  for (size_t code = 0; code < values.size(); ++code) {
    EXPECT_EQ(T(values[code]).bits, code);
    EXPECT_EQ(static_cast<float>(T(-values[code])), -values[code]);
    if (code == 0) continue;
    const float middle = (values[code - 1] + values[code]) / 2;
    EXPECT_EQ(T(middle).bits, code / 2 * 2) << "a tie goes to the even code";
    EXPECT_EQ(T(std::nextafter(middle, 0.0F)).bits, code - 1);
    EXPECT_EQ(T(std::nextafter(middle, 1e9F)).bits, code);
  }
  EXPECT_EQ(static_cast<float>(T(1e9F)), values.back());
  EXPECT_TRUE(std::isnan(static_cast<float>(T(NAN))));
}

TEST(Float8Formats, RoundToNearestEvenAndSaturate) {
  ExpectFormat<Float8E4M3>(ValuesOf(3, 7, 448));
  ExpectFormat<Float8E5M2>(ValuesOf(2, 15, 57344));
}

class Float8Kernels : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped() && device() != Device::Cpu() && !Describe(device()).fast_float8)
      GTEST_SKIP() << "this card has no float8";
  }

  // Multiples of `unit` from -2 to 2, which float8 holds exactly, and whose products sum exactly too.
  static Tensor Whole(const Shape& shape, uint64_t seed, double unit) {
    return To((To(RandomIds(shape, 5, seed, device()), DType::kFloat32) - 2) * unit, DType::kBFloat16);
  }

  static Factor Quantized(const Tensor& x, DType dtype, const Tensor& column_sums = {}) {
    kernels::Float8Range range{Zeros({2}, DType::kFloat32, device())};
    Factor codes{raw::EmptyFloat8(x.shape(), dtype, device()),
                 raw::EmptyFloat8ByColumns(x.shape(), dtype, device())};
    raw::Quantize({codes.by_rows, codes.by_columns, {column_sums}, x}, range);
    return codes;
  }
};

INSTANTIATE_TEST_SUITE_P(, Float8Kernels, testing::Values(Device::Cpu(), Device::Cuda()),
                         [](const auto& test) { return test.param == Device::Cpu() ? "cpu" : "cuda"; });

TEST_P(Float8Kernels, RecodeRoundsAsTheFormatDoesInBothLayouts) {
  const Tensor x = Normal({203, 144}, RandomKey(1), 1e-3, DType::kBFloat16, device());
  const Tensor sums = Zeros({144}, DType::kFloat32, device());
  ForEachType(Float8Types{}, [&]<typename T>() {
    const Factor codes = Quantized(x, DTypeOf<T>(), sums);
    const float unit = raw::UnitOf(codes.by_rows).Item();
    std::vector<float> expected = x.ToVector();
    for (float& value : expected) value = static_cast<float>(T(value / unit)) * unit;
    EXPECT_EQ(raw::Dequantized(codes.by_rows).ToVector(), expected);
    EXPECT_LT(RelativeError(Tensor::FromVector(expected, x.shape()), x), 0.06);
    EXPECT_LT(RelativeError(sums, Sum(To(x, DType::kFloat32), 0)), 1e-6);
  });
}

TEST_P(Float8Kernels, ProductsAreExactInEveryLayout) {
  for (const Shape& sizes :
       {Shape{16, 1, 16}, Shape{48, 203, 272}, Shape{400, 2999, 304}, Shape{2320, 130, 2064}}) {
    const int64_t rows = sizes[0], depth = sizes[1], columns = sizes[2];
    const Tensor a = Whole({depth, rows}, 1, 0x1p-20), b = Whole({depth, columns}, 2, 8);
    const Tensor expected = Matmul(Transpose(To(a, DType::kFloat32)), To(b, DType::kFloat32));
    const Factor left = Quantized(a, DType::kFloat8E5M2), right = Quantized(b, DType::kFloat8E4M3);
    for (const int layout : {0, 1, 2, 3}) {
      const Tensor out = expected.NewEmpty(expected.shape());
      for (const bool accumulate : {false, true}) {
        raw::MatmulInto({out, accumulate}, raw::Transpose(layout % 2 == 0 ? left.by_rows : left.by_columns),
                        layout / 2 == 0 ? right.by_rows : right.by_columns);
      }
      EXPECT_EQ(RelativeError(out / 2, expected), 0) << ToString(sizes) << " in layout " << layout;
    }
  }
}

TEST_P(Float8Kernels, UnitsFollowValuesThatGrowOrShrink) {
  const Tensor weight = Normal({32, 32}, RandomKey(1), 1, DType::kFloat32, device());
  const Tensor x = Normal({40, 32}, RandomKey(2), 1, DType::kFloat32, device());
  Float8Scaling scaling({{"weight", weight}}, device());
  const Autocast autocast(DType::kBFloat16, &scaling);
  double size = 1e-6;
  for (int step = 0; step < 150; ++step) {
    size *= step < 30 ? 3 : 0.9;
    EXPECT_LT(RelativeError(Linear(x * size, weight), Matmul(x, Transpose(weight)) * size), 0.05) << step;
    scaling.Advance();
  }
}

TEST_P(Float8Kernels, RepeatedWorkSeesAChangeToAFrozenWeight) {
  const Tensor weight = Whole({16, 16}, 1, 1), x = Whole({5, 16}, 2, 1), out = x.NewEmpty(x.shape());
  Float8Scaling scaling({{"weight", weight}}, device());
  RepeatedWork work(device(), [&] {
    const Autocast autocast(DType::kBFloat16, &scaling);
    CopyInto(out, Linear(x, weight));
  });
  for (int run = 0; run < 8; ++run) {
    if (run == 4) CopyInto(weight, Whole({16, 16}, 3, 1024));
    work.Run();
    EXPECT_EQ(RelativeError(out, Linear(x, weight)), 0) << run;
  }
}

}  // namespace
}  // namespace infini_train
