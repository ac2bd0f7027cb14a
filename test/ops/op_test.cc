// Checks each row of the op table. float64 on the CPU is held to finite differences and to the op's
// composition, and every other device and dtype is held to float64 on the CPU.

#include "infini_train/autograd/float8_scaling.h"
#include "test/ops/op_table.h"
#include "test/support/tensors.h"

namespace infini_train {

void PrintTo(const OpCase& op, std::ostream* out) { *out << op.name; }

namespace {

// Rounded to `precision` first, so that runs in different dtypes start from the same numbers.
Tensor Sample(const Shape& shape, uint64_t seed, DType precision, DType dtype, Device device) {
  return To(To(Normal(shape, RandomKey(seed), 1, precision), dtype), device);
}

Tensors InputsOf(const OpCase& op, DType precision = DType::kFloat64, DType dtype = DType::kFloat64,
                 Device device = {}) {
  Tensors inputs;
  for (const Shape& shape : op.inputs)
    inputs.push_back(Sample(shape, inputs.size(), precision, dtype, device));
  return inputs;
}

Tensor OutputGrad(const Tensor& out) {
  return Sample(out.shape(), 99, DType::kBFloat16, out.dtype(), out.device());
}

// The output, then each input's gradient. Backward runs twice, to cover both writing and accumulating.
Tensors ValueAndGrads(const OpFunction& op, const Tensors& inputs) {
  for (const Tensor& input : inputs) input.set_requires_grad();
  const Tensor out = op(inputs);
  const Tensor grad = OutputGrad(out);
  Backward({&out, 1}, {&grad, 1}, {.retain_graph = true});
  Backward({&out, 1}, {&grad, 1});
  Tensors results = {out.Detach()};
  for (const Tensor& input : inputs)
    results.push_back(input.grad().defined() ? input.grad() / 2 : Zeros(input.shape()));
  return results;
}

void ExpectAgreement(const Tensors& actual, const Tensors& expected, double tolerance) {
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_LE(RelativeError(actual[i], expected[i]), tolerance)
        << (i == 0 ? "value" : fmt::format("gradient {}", i - 1));
  }
}

void ExpectAgreementWithFloat64(const OpCase& op, Device device) {
  for (const auto& [dtype, tolerance] :
       {std::pair{DType::kFloat32, 3e-6}, {DType::kBFloat16, 1.5e-2}, {DType::kFloat16, 2e-3}}) {
    SCOPED_TRACE(ToString(dtype));
    const Tensors actual = ValueAndGrads(op.op, InputsOf(op, dtype, dtype, device));
    ExpectAgreement(actual, ValueAndGrads(op.op, InputsOf(op, dtype)), tolerance);
    ExpectAgreement(ValueAndGrads(op.op, InputsOf(op, dtype, dtype, device)), actual, 0);  // Bit for bit.
  }
}

using Op = testing::TestWithParam<OpCase>;

TEST_P(Op, GradientMatchesFiniteDifferences) {
  constexpr double kStep = 1e-6;
  const OpCase& op = GetParam();
  const Tensors results = ValueAndGrads(op.op, InputsOf(op));
  const Tensor weights = OutputGrad(results[0]);
  // Along a random direction, every element of the gradient takes part.
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    for (uint64_t seed : {50, 51}) {
      const Tensor direction = Normal(op.inputs[i], RandomKey(seed), 1, DType::kFloat64);
      const auto moved = [&](double step) {
        Tensors inputs = InputsOf(op);
        AddInto(inputs[i], direction, step);
        return op.op(inputs);
      };
      const auto numeric = Sum((moved(kStep) - moved(-kStep)) * weights).Item<double>() / (2 * kStep);
      EXPECT_NEAR(Sum(results[i + 1] * direction).Item<double>(), numeric, 1e-6 * (1 + std::abs(numeric)))
          << "input " << i;
    }
  }
}

TEST_P(Op, MatchesFloat64OnCpu) { ExpectAgreementWithFloat64(GetParam(), Device::Cpu()); }

TEST_P(Op, MatchesFloat64OnCuda) {
  SKIP_WITHOUT(Device::Cuda());
  ExpectAgreementWithFloat64(GetParam(), Device::Cuda());
}

INSTANTIATE_TEST_SUITE_P(, Op, testing::ValuesIn(OpTable()), testing::PrintToStringParamName());

using FusedOp = testing::TestWithParam<OpCase>;

TEST_P(FusedOp, MatchesItsComposition) {
  const OpCase& op = GetParam();
  ExpectAgreement(ValueAndGrads(op.op, InputsOf(op)), ValueAndGrads(op.composition, InputsOf(op)), 1e-11);
}

std::vector<OpCase> OpsThat(bool (*qualify)(const OpCase&)) {
  std::vector<OpCase> chosen;
  std::ranges::copy_if(OpTable(), std::back_inserter(chosen), qualify);
  return chosen;
}

INSTANTIATE_TEST_SUITE_P(, FusedOp,
                         testing::ValuesIn(OpsThat([](const OpCase& op) { return !!op.composition; })),
                         testing::PrintToStringParamName());

Tensors InFloat8(const OpCase& op, Device device) {
  const Tensors inputs = InputsOf(op, DType::kBFloat16, DType::kFloat32, device);
  std::map<std::string, Tensor> weights;
  for (size_t i = 1; i < inputs.size(); ++i) weights[std::to_string(i)] = inputs[i];
  Float8Scaling scaling(weights, device);
  const Autocast autocast(DType::kBFloat16, &scaling);
  return ValueAndGrads(op.op, inputs);
}

using Float8Op = testing::TestWithParam<OpCase>;

// Rounding errs by 2.6% in E4M3 and 5.3% in E5M2, and a gradient meets up to three of one and two of the
// other.
TEST_P(Float8Op, IsNearFloat64OnCpu) {
  const Tensors actual = InFloat8(GetParam(), Device::Cpu());
  const Tensors exact = ValueAndGrads(GetParam().op, InputsOf(GetParam(), DType::kBFloat16));
  ExpectAgreement(actual, exact, 0.13);
  EXPECT_GT(RelativeError(actual[1], exact[1]), 0.02) << "the products were not in float8";
}

// Sums differ in their last bits, so a few codes do too, and each by a whole step.
TEST_P(Float8Op, OnCudaMatchesCpu) {
  SKIP_WITHOUT(Device::Cuda());
  if (!Describe(Device::Cuda()).fast_float8) GTEST_SKIP() << "this card has no float8";
  const Tensors actual = InFloat8(GetParam(), Device::Cuda());
  ExpectAgreement(actual, InFloat8(GetParam(), Device::Cpu()), 0.07);
  ExpectAgreement(InFloat8(GetParam(), Device::Cuda()), actual, 0);
}

INSTANTIATE_TEST_SUITE_P(, Float8Op,
                         testing::ValuesIn(OpsThat([](const OpCase& op) { return op.has_float8; })),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace infini_train
