#include "infini_train/ops/decode.h"

#include "test/support/errors.h"
#include "test/support/tensors.h"

namespace infini_train {
namespace {

RUN_ON_EACH_DEVICE(DecodeOps);

Tensor InFloat64(const Tensor& x) { return x.defined() ? To(To(x, Device::Cpu()), DType::kFloat64) : x; }

Tensor Dequantized(const Int8Matrix& matrix) {
  return InFloat64(matrix.values) * Reshape(InFloat64(matrix.scales), {-1, 1});
}

TEST_P(DecodeOps, QuantizingRoundsEachRowToItsOwnScale) {
  const Tensor matrix =
      Tensor::FromVector<float>({1, -0.5, 0.004, 0, 0, 0, -254, 3.1, 100}, {3, 3}, device());
  const Int8Matrix rounded = QuantizeRows(matrix);
  EXPECT_THAT(rounded.values.ToVector<int64_t>(),
              testing::ElementsAre(127, testing::AnyOf(-63, -64), 1, 0, 0, 0, -127, 2, 50));
  EXPECT_THAT(rounded.scales.ToVector(), testing::ElementsAre(testing::FloatEq(1.0F / 127), 0, 2));
  EXPECT_FALSE(std::isfinite(QuantizeRows(Reshape(Floats({1, NAN}, device()), {1, 2})).scales.Item()));
}

TEST_P(DecodeOps, LinearEqualsItsCompositionInFloat64) {
  for (int trial = 0; trial < 150; ++trial) {
    const RandomKey key(trial);
    const auto pick = [&]<typename T>(const char* name, std::initializer_list<T> values) {
      return values.begin()[key.Fold(name).Bits(0) % values.size()];
    };
    const auto random = [&](const char* name, const Shape& shape, DType dtype = DType::kFloat32) {
      return Normal(shape, key.Fold(name), 1, dtype, device());
    };
    const int64_t rows = pick("rows", {1, 1, 2, 5, 8, 11, 40}),
                  inputs = pick("inputs", {21, 48, 576, 2048, 4112});
    const int64_t outputs = pick("outputs", {2, 38, inputs < 100 ? 4500 : 50});
    const DType dtype = pick("dtype", {DType::kFloat32, DType::kBFloat16, DType::kBFloat16, DType::kFloat16});
    SCOPED_TRACE(fmt::format("trial {}: {} x {} x {} in {}", trial, rows, inputs, outputs, dtype));

    const Tensor x = random("x", {rows, 1, inputs}) + 0.5;
    LinearWeights weights{random("weight", {outputs, inputs}) / std::sqrt(inputs)};
    if (pick("has bias", {false, true})) weights.bias = random("bias", {outputs});
    DecodeLinearOptions options{.float32_result = pick("wide", {false, true})};
    Tensor exact_weight = InFloat64(weights.weight);
    if (pick("int8", {false, true})) {
      const Int8Matrix rounded = QuantizeRows(weights.weight);
      weights.weight = rounded.values, options.scales = rounded.scales, exact_weight = Dequantized(rounded);
    }
    Normed expected{InFloat64(x), InFloat64(x)};
    if (pick("has norm", {false, true, true})) {
      auto& norm = options.norm.emplace();
      norm = {.weight = random("gain", {inputs}),
              .options = {pick("kind", {NormKind::kLayer, NormKind::kRms}), 0.1}};
      if (pick("has branch", {false, true})) norm.branch = random("branch", x.shape(), dtype);
      if (norm.options.kind == NormKind::kLayer) norm.bias = random("shift", {inputs});
      expected = AddNorm(expected.sum, InFloat64(norm.branch), InFloat64(norm.weight), InFloat64(norm.bias),
                         norm.options);
    }
    expected.out = Linear(expected.out, exact_weight, InFloat64(weights.bias));
    if (outputs > 2 && pick("activates", {false, true})) {
      options.activation = pick(
          "activation", {Activation::kGeluTanh, Activation::kGelu, Activation::kRelu, Activation::kSwiGlu});
      expected.out = Activate(expected.out, *options.activation);
    }

    const Autocast autocast(dtype);
    const Normed actual = DecodeLinear(x, weights, options);
    EXPECT_EQ(actual.out.dtype(), options.float32_result ? DType::kFloat32 : dtype);
    EXPECT_LT(RelativeError(actual.sum, expected.sum), 1e-6);
    EXPECT_LT(RelativeError(actual.out, expected.out), dtype == DType::kFloat32   ? 1e-5
                                                       : dtype == DType::kFloat16 ? 3e-3
                                                                                  : 2e-2);
  }
}

TEST_P(DecodeOps, CachedAttentionEqualsCausalAttentionInFloat64) {
  struct Case {
    int64_t heads, kv_heads, size;
    std::vector<int64_t> pasts;  // Of each row.
    int64_t capacity;
  };
  // Roomy caches make a GPU split rows into spans, and share reads among heads.
  const Case cases[] = {{3, 3, 6, {0, 5, 18}, 19},
                        {4, 1, 64, {300, 1}, 301},
                        {2, 2, 80, {600, 40}, 2000},
                        {14, 2, 16, {400, 0, 129}, 3000},
                        {2, 1, 256, {70}, 40000}};
  for (const auto& [heads, kv_heads, size, pasts, capacity] : cases) {
    for (const DType dtype : {DType::kFloat32, DType::kBFloat16, DType::kFloat16}) {
      const int64_t rows = std::ssize(pasts);
      const KeysAndValues cache(rows, capacity,
                                Tensor::Empty({1, 1, heads + 2 * kv_heads, size}, dtype, device()), kv_heads);
      std::vector<Tensor> fresh, angles, expected;
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t past = pasts[row];
        const Tensor qkv =
            Normal({1, past + 1, heads + 2 * kv_heads, size}, RandomKey(row), 1.5, dtype, device());
        const Tensor angle =
            Normal({past + 1, 1, size / 2}, RandomKey(9).Fold(row), 2, DType::kFloat32, device());
        const Tensor turned = Rope(qkv, kv_heads, {Cos(angle), Sin(angle)});
        cache.Store(row, Narrow(turned, 1, 0, past));
        fresh.push_back(Narrow(qkv, 1, past, 1));
        angles.push_back(Narrow(angle, 0, past, 1));
        expected.push_back(Narrow(CausalAttention(InFloat64(turned), kv_heads), 1, past, 1));
      }
      // Twice, since the kernel must leave its counters as it found them.
      for (int run = 0; run < 2; ++run) {
        const Tensor actual = cache.Attend(Cat(fresh, 0), Tensor::FromVector(pasts, {rows, 1}, device()),
                                           RopeAngles{Cos(Cat(angles, 0)), Sin(Cat(angles, 0))});
        EXPECT_LT(RelativeError(actual, Cat(expected, 0)), dtype == DType::kFloat32 ? 1e-5 : 5e-3)
            << size << ' ' << ToString(dtype);
      }
    }
  }
}

TEST(DecodeOpsMistakes, AreNamed) {
  const Tensor x = Ones({1, 4});
  EXPECT_ERROR(DecodeLinear(x, {Ones({3, 5})}), "do not match");
  EXPECT_ERROR(DecodeLinear(x, {QuantizeRows(Ones({3, 4})).values}), "cannot multiply float32 by int8");
  EXPECT_ERROR(DecodeLinear(x, {Ones({3, 4}).set_requires_grad()}), "no gradient");
  const Tensor qkv = Ones({1, 1, 3, 4});
  EXPECT_ERROR(KeysAndValues(1, 2, qkv, 1).Attend(qkv, Full({1, 1}, 2, DType::kInt64), {}),
               "outside a cache of 2");
}

}  // namespace
}  // namespace infini_train
