#include "infini_train/nn/lora.h"

#include "infini_train/models/lora.h"
#include "infini_train/optim/optimizer.h"
#include "test/support/errors.h"
#include "test/support/tensors.h"

namespace infini_train::nn {
namespace {

// A tiny LLaMA with a tied head, and a batch for it.
struct LoraSubject {
  explicit LoraSubject(Device device) : device(device) { model.Initialize(device); }

  // With B at zero, unless `trained`.
  void Adapt(const std::vector<std::string>& targets, bool trained) {
    models::ApplyLora(model, {.rank = 3}, targets);
    model.Initialize(device);
    for (const auto& [name, value] : model.State()) {
      if (trained && name.ends_with("lora.b")) CopyInto(value, Normal(value.shape(), RandomKey(1), 0.02));
    }
  }
  Tensor Logits() const { return model.Forward({ids}).Detach(); }
  Tensor Loss() const { return model.Loss({ids}, RandomIds(ids.shape(), 257, 1, device), Reduction::kMean); }
  Tensor Copy(const std::string& name) const { return Clone(model.State().at(name)); }

  Device device;
  models::Transformer model{*models::FindPreset("tiny", "llama")};
  Tensor ids = RandomIds({2, 9}, 257, 0, device);
};

RUN_ON_EACH_DEVICE(Lora);

TEST_P(Lora, NewAdaptersChangeNeitherLogitsNorNames) {
  LoraSubject subject(device());
  const Tensor logits = subject.Logits();
  const StateDict before = subject.model.State();
  subject.Adapt({"all-linear", "lm_head"}, false);
  EXPECT_EQ(RelativeError(subject.Logits(), logits), 0);
  for (const Parameter& parameter : subject.model.Parameters()) {
    EXPECT_NE(parameter.value.requires_grad(), before.contains(parameter.name)) << parameter.name;
  }
  EXPECT_EQ(subject.model.State().size(), before.size() + 2 * (2 * 4 + 1));
}

TEST_P(Lora, AnAdapterOnKChangesOnlyItsRows) {
  LoraSubject subject(device());
  const Tensor before = subject.Copy("blocks.1.attention.qkv.weight");
  subject.Adapt({"k_proj"}, true);
  MergeLora(subject.model);
  const std::vector<Tensor> change =
      Split(subject.Copy("blocks.1.attention.qkv.weight") - before, {128, 64, 64}, 0);
  const Tensor update =
      Matmul(subject.Copy("blocks.1.attention.qkv.lora.b"), subject.Copy("blocks.1.attention.qkv.lora.a"));
  EXPECT_EQ(Sum(change[0] * change[0]).Item(), 0);
  EXPECT_LT(RelativeError(change[1], update * (16.0 / 3)), 1e-5);
  EXPECT_EQ(Sum(change[2] * change[2]).Item(), 0);
}

TEST_P(Lora, MergingKeepsTheLogitsAndTheTiedEmbedding) {
  LoraSubject subject(device());
  const Tensor base = subject.Logits();
  const Tensor embedding = subject.Copy("tokens.weight");
  const Tensor up = subject.Copy("blocks.0.mlp.up.weight");
  subject.Adapt({"all-linear", "lm_head"}, true);
  const Tensor logits = subject.Logits();
  ASSERT_GT(RelativeError(logits, base), 0.1);

  for (int repeat = 0; repeat < 2; ++repeat) MergeLora(subject.model);
  EXPECT_LT(RelativeError(subject.Logits(), logits), 1e-5);
  EXPECT_EQ(RelativeError(subject.Copy("tokens.weight"), embedding), 0);
  EXPECT_GT(RelativeError(subject.Copy("head.weight"), embedding), 0.1);

  for (int repeat = 0; repeat < 2; ++repeat) UnmergeLora(subject.model);
  EXPECT_LT(RelativeError(subject.Logits(), logits), 1e-5);
  EXPECT_LT(RelativeError(subject.Copy("blocks.0.mlp.up.weight"), up), 1e-6);
  EXPECT_LT(RelativeError(subject.Copy("head.weight"), embedding), 1e-6);
}

TEST_P(Lora, LearnsOnA16BitBaseThatStaysFrozen) {
  LoraSubject subject(device());
  subject.Adapt({}, false);
  StoreFrozenMatricesAs(subject.model, DType::kBFloat16);
  const Tensor frozen = subject.Copy("blocks.0.mlp.up.weight");
  const auto optimizer =
      optim::MakeOptimizer("adamw", subject.model.Parameters(), {.learning_rate = 1e-2, .weight_decay = 0.1});
  const Autocast autocast(DType::kBFloat16);
  const float first = subject.Loss().Item();
  for (int step = 0; step < 10; ++step) {
    optimizer->ZeroGrad();
    Backward(subject.Loss());
    optimizer->Step();
  }
  EXPECT_LT(subject.Loss().Item(), first - 0.5);
  EXPECT_EQ(RelativeError(subject.Copy("blocks.0.mlp.up.weight"), frozen), 0);
  for (const auto& [name, value, shape, init, hidden_rows, shard] : subject.model.Parameters()) {
    const bool is_adapter = name.find(".lora.") != name.npos;
    EXPECT_EQ(value.grad().defined(), is_adapter) << name;
    EXPECT_EQ(value.dtype(), is_adapter || shape.rank() == 1 ? DType::kFloat32 : DType::kBFloat16) << name;
  }
  EXPECT_ERROR(MergeLora(subject.model), "convert the model to float32 first");
}

TEST(AddLora, RefusesWhatItCannotAdapt) {
  models::Transformer model(*models::FindPreset("tiny"));
  EXPECT_ERROR(AddLora(model, "norm", {}), "needs a linear layer");
  EXPECT_ERROR(AddLora(model, "blocks.7", {}), "no module named");
  EXPECT_ERROR(AddLora(model, "head", {.rank = 0}), "rank must be");
  EXPECT_ERROR(AddLora(model, "head", {}, {{200, 58}}), "has 257 rows");
  AddLora(model, "head", {});
  EXPECT_ERROR(AddLora(model, "head", {}), "has adapters already");
  EXPECT_ERROR(models::ApplyLora(model, {}), "has adapters already");
}

}  // namespace
}  // namespace infini_train::nn
