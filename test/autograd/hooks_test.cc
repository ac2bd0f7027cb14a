#include "infini_train/autograd/hooks.h"

#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "infini_train/autograd/graph.h"
#include "infini_train/core/repeated_work.h"
#include "infini_train/nn/layers.h"
#include "infini_train/train/precision.h"
#include "test/support/errors.h"
#include "test/support/temp_dir.h"
#include "test/support/tensors.h"

namespace infini_train {
namespace {

using testing::ElementsAre;

TEST(Hooks, ATensorsHooksGetItsWholeGradientAndMayReplaceIt) {
  const Tensor x = Floats({1, 2}).set_requires_grad();
  const Tensor y = 3 * x;
  std::vector<float> seen;
  const HookHandle negate = autograd::OnGradient(y, [](const Tensor& grad) { return -grad; });
  const HookHandle watch = autograd::OnGradient(y, [&](const Tensor& grad) {
    seen = grad.ToVector();
    return Tensor();
  });
  Backward(Sum(y * y + y));
  EXPECT_THAT(seen, ElementsAre(-7, -13));
  EXPECT_THAT(x.grad().ToVector(), ElementsAre(-21, -39));
}

TEST(Hooks, ALeafsHookChangesOnlyThePresentPassUntilItIsRemoved) {
  const Tensor x = Floats({1, 2}).set_requires_grad();
  Backward(Sum(x));
  HookHandle scale = autograd::OnGradient(x, [](const Tensor& grad) { return 10 * grad; });
  float when_ready = 0;
  x.autograd()->on_grad_ready = [&] { when_ready = x.grad().ToVector()[0]; };
  Backward(Sum(x * x));
  EXPECT_EQ(when_ready, 21);
  scale.Remove();
  Backward(Sum(x));
  EXPECT_THAT(x.grad().ToVector(), ElementsAre(22, 42));

  scale = autograd::OnGradient(x, [](const Tensor& grad) { return Sum(grad); });
  EXPECT_ERROR(Backward(Sum(x)), "cannot replace");
  EXPECT_ERROR(scale = autograd::OnGradient(Floats({1}), {}), "does not require a gradient");
}

TEST(Hooks, OpsAreSeenForwardAndBackward) {
  const Tensor x = Floats({2}).set_requires_grad();
  std::vector<std::string> log;
  const auto note = [&](const autograd::OpTensors& op) {
    log.push_back(fmt::format("{} {} {}", op.name, (op.inputs[0] * 1).Item(), op.outputs[0].Item()));
  };
  {
    const HookHandle forward = autograd::OnOp(note), backward = autograd::OnOpBackward(note);
    Backward(5 * (x * x));
  }
  Backward(x * x);
  EXPECT_THAT(log, ElementsAre("mul 2 4", "affine 4 20", "affine 5 1", "mul 20 5"));
}

TEST(Hooks, OpHooksPassOverANodeByItsTraitsAndNotItsName) {
  const Tensor x = Floats({2}).set_requires_grad();
  int calls = 0;
  const auto count = [&](const autograd::OpTensors& /*op*/) { ++calls; };
  const HookHandle forward = autograd::OnOp(count), backward = autograd::OnOpBackward(count);
  for (const bool is_op : {false, true}) {
    const Tensor y = x.Detach();
    const auto pass_on = [](autograd::Gradients& grads) { grads.Add(0, grads.output()); };
    autograd::Record("seam", {x}, {y}, pass_on, {.is_op = is_op});
    Backward(y);
    EXPECT_EQ(calls, is_op ? 2 : 0);
  }
  EXPECT_EQ(x.grad().Item(), 2);
}

TEST(Hooks, ANormNarrowsTheGradientOnlyForANodeThatReadsAnyDType) {
  const Tensor leaf = Floats({1, 2, 4}).set_requires_grad();
  for (const bool reads_any_dtype : {false, true}) {
    const Tensor x = leaf.Detach();
    DType seen = DType::kBool;
    const auto note = [&](autograd::Gradients& grads) { seen = grads.output().dtype(); };
    autograd::Record("norm", {leaf}, {x}, note, {.reads_any_dtype = reads_any_dtype});
    Backward(Sum(AddNorm(x, Ones({3}, DType::kBFloat16), Ones({3}), {}, {}).out));
    EXPECT_EQ(seen, reads_any_dtype ? DType::kBFloat16 : DType::kFloat32);
  }
}

class HookedNetwork : public nn::Module {
 public:
  struct Result {
    Tensor first, second;
  };

  Result Forward(const Tensor& x, double shift) const {
    const Tensor hidden = first_(x);
    return {hidden, second_(Sqrt(hidden * hidden + shift))};
  }

 private:
  nn::Child<nn::Linear> first_ = AddChild<nn::Linear>("first", 4, 40);
  nn::Child<nn::Linear> second_ = AddChild<nn::Linear>("second", 40, 2);
};

TEST(Hooks, ModulesShowTheirTensors) {
  HookedNetwork model;
  model.Initialize();
  std::vector<int64_t> widths;
  const auto note = [&](nn::Module::Tensors tensors) {
    for (const Tensor& tensor : tensors) widths.push_back(tensor.size(-1));
  };
  HookHandle before = model.Descendant("second").BeforeForward(note);
  const HookHandle after = model.AfterForward([&](auto /*inputs*/, auto outputs) {
    note(outputs);
    before.Remove();
  });
  for (int i = 0; i < 2; ++i) nn::Call(model, Normal({3, 4}, RandomKey(0), 1), 1.0);
  EXPECT_THAT(widths, ElementsAre(40, 40, 2, 40, 2));
}

RUN_ON_EACH_DEVICE(HooksOnDevice);

TEST_P(HooksOnDevice, RepeatedWorkCallsAHookEveryTime) {
  const Tensor x = Floats({1}, device()).set_requires_grad();
  RepeatedWork step(device(), [&] { Backward(x * x); });
  for (int i = 0; i < 4; ++i) step.Run();
  int calls = 0;
  const HookHandle count = autograd::OnGradient(x, [&](const Tensor& /*grad*/) { return ++calls, Tensor(); });
  for (int i = 0; i < 4; ++i) step.Run();
  EXPECT_EQ(calls, 4);
  EXPECT_EQ(x.grad().Item(), 16);
}

train::PrecisionTrace TraceOfStep(HookedNetwork& model, const Tensor& x, double shift,
                                  double loss_scale = 1) {
  const train::PrecisionRecorder recorder;
  for (const nn::Parameter& parameter : model.Parameters()) parameter.value.ZeroGrad();
  const Tensor loss = Sum(model.Forward(x, shift).second), seed = Full({}, loss_scale);
  Backward({&loss, 1}, {&seed, 1});
  return recorder.trace();
}

TEST(Precision, NamesTheFirstNonFiniteOutputOrGradient) {
  HookedNetwork model;
  model.Initialize();
  CopyInto(model.State().at("first.bias"), Zeros({40}));
  EXPECT_EQ(train::FirstNonFinite(TraceOfStep(model, Zeros({3, 4}), 1)), nullptr);
  EXPECT_EQ(train::FirstNonFinite(TraceOfStep(model, Zeros({3, 4}), -1))->name, "sqrt, output 0");
  EXPECT_EQ(train::FirstNonFinite(TraceOfStep(model, Zeros({3, 4}), 0))->name, "sqrt backward, gradient 0");
}

TEST(Precision, NamesTheFirstDifferenceAndEstimatesIt) {
  HookedNetwork model;
  model.Initialize();
  const Tensor x = Normal({50, 4}, RandomKey(0), 1);
  const TempDir folder;
  train::SaveTrace(TraceOfStep(model, x, 1), folder / "trace");
  const train::PrecisionTrace reference = train::LoadTrace(folder / "trace");

  const train::Comparison scaled = train::Compare(TraceOfStep(model, x, 1, 1024), reference);
  EXPECT_EQ(scaled.matched, std::ssize(reference));
  EXPECT_EQ(scaled.largest.error, 0);

  const Tensor before = model.Forward(x, 1).second, bias = model.State().at("second.bias");
  CopyInto(bias, bias + Floats({0.01, 0}));
  const double error = RelativeError(model.Forward(x, 1).second, before);
  const auto first = train::Compare(TraceOfStep(model, x, 1), reference).first_beyond.value();
  EXPECT_EQ(first.name, "second: linear, output 0");
  EXPECT_NEAR(first.error, error, 0.4 * error);
}

}  // namespace
}  // namespace infini_train
