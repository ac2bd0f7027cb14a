#include "infini_train/models/lora.h"
#include "test/support/errors.h"
#include "test/support/tensors.h"
#include "test/support/tiny_model.h"

namespace infini_train {
namespace {

using models::Recomputation;

RUN_ON_EACH_DEVICE(RecomputeTest);

struct Gradient {
  std::vector<float> values;  // Of all that is trained.
  int64_t bytes_kept = 0;     // Between forward and backward.
};

Gradient GradientOf(models::Transformer& model, Recomputation recomputation) {
  model.set_recomputation(recomputation);
  const Autocast autocast(DType::kBFloat16);
  const Tensor ids = RandomIds({16, 19}, 37, 1, model.device());
  const auto used = [&] { return CachingAllocator::Of(model.device()).stats().used; };
  int signals = 0;
  std::vector<nn::Parameter> trained = model.Parameters();
  std::erase_if(trained, [](const nn::Parameter& parameter) { return !parameter.value.requires_grad(); });
  for (const nn::Parameter& parameter : trained) {
    parameter.value.ZeroGrad();
    parameter.value.autograd()->on_grad_ready = [&] { ++signals; };
  }
  model.Forward({ids});  // Makes the mirrors.
  const int64_t before = used();
  const Tensor loss = model.Loss({ids}, ids, Reduction::kMean);
  Gradient gradient{.bytes_kept = used() - before};
  Backward(loss);
  EXPECT_EQ(signals, trained.size());
  for (const nn::Parameter& parameter : trained) {
    for (float value : parameter.value.grad().ToVector()) gradient.values.push_back(value);
  }
  return gradient;
}

TEST_P(RecomputeTest, GivesTheSameGradientsInLessMemory) {
  models::TransformerConfig llama = models::WithLlamaLayers(OddConfig(), {});
  llama.head_size = 8;
  for (const models::TransformerConfig& config : {OddConfig(), llama}) {
    for (const bool adapters : {false, true}) {
      const auto model = OddModel(device(), config);
      if (adapters)
        models::ApplyLora(*model, {});  // Freezes the embeddings, so no block's input needs a gradient.
      model->Initialize(device());
      const Gradient none = GradientOf(*model, Recomputation::kNone);
      const Gradient selective = GradientOf(*model, Recomputation::kSelective);
      const Gradient full = GradientOf(*model, Recomputation::kFull);
      EXPECT_THAT(none.values, testing::Contains(testing::Ne(0)));
      EXPECT_LT(RelativeError(Floats(selective.values), Floats(none.values)), 1e-2);  // It rounds elsewhere.
      EXPECT_EQ(full.values, none.values);
      EXPECT_LT(selective.bytes_kept, none.bytes_kept);
      EXPECT_LT(full.bytes_kept, selective.bytes_kept);
    }
  }
}

TEST(Recompute, NoticesAParameterThatChanged) {
  const Tensor weight = Floats({2}).set_requires_grad();
  const auto function = [&](const std::vector<Tensor>& x) { return std::vector{Exp(x[0] * weight)}; };
  const Tensor out = Recompute(function, {Floats({1})}, {weight})[0];
  Fill(weight.Detach(), 3);
  EXPECT_ERROR(Backward(out), "changed in place");
}

}  // namespace
}  // namespace infini_train
