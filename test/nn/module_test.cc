#include "infini_train/nn/layers.h"
#include "test/support/errors.h"
#include "test/support/tensors.h"
#include "test/support/tiny_model.h"

namespace infini_train {
namespace {

using testing::ElementsAre;

class TwoLayers : public nn::Module {
 public:
  Tensor Forward(const Tensor& x) const { return second_(Relu(first_(x))); }

 private:
  nn::Child<nn::Linear> first_ = AddChild<nn::Linear>("first", 300, 300);
  nn::Child<nn::Linear> second_ = AddChild<nn::Linear>("second", 300, 300, nn::LinearOptions{.bias = false});
};

RUN_ON_EACH_DEVICE(ModuleTest);

TEST(Module, IsBuiltAsNamedShapes) {
  const TwoLayers model;
  std::vector<std::string> names;
  for (const nn::Parameter& parameter : model.Parameters()) names.push_back(parameter.name);
  EXPECT_THAT(names, ElementsAre("first.weight", "first.bias", "second.weight"));
  EXPECT_EQ(model.ParameterCount(), 180300);
  EXPECT_ERROR(model.Forward(Zeros({1, 300})), "call Initialize");
  EXPECT_EQ(models::Transformer(*models::FindPreset("gpt2")).ParameterCount(), 124'439'808);
  EXPECT_EQ(models::Transformer(*models::FindPreset("llama3.1-8b")).ParameterCount(), 8'030'261'248);
}

TEST_P(ModuleTest, StartingWeightsDependOnlyOnSeedAndName) {
  const auto weights = [](Device device, uint64_t seed, const char* name) {
    TwoLayers model;
    model.Initialize(device, seed);
    return model.State().at(name).ToVector();
  };
  EXPECT_EQ(weights(device(), 1, "first.weight"), weights(Device::Cpu(), 1, "first.weight"));
  EXPECT_NE(weights(device(), 1, "first.weight"), weights(device(), 1, "second.weight"));
  EXPECT_NE(weights(device(), 1, "first.weight"), weights(device(), 2, "first.weight"));
}

TEST_P(ModuleTest, AModelBeyondAllMemoryGetsNone) {
  models::Transformer model({.vocab_size = 8, .max_length = 8, .layers = 256, .width = 32768, .heads = 8});
  EXPECT_ERROR(model.Initialize(device()), "GiB more for the weights alone");
  EXPECT_ERROR(model.Allocate(device()), "GiB more for the weights alone");
  for (const nn::Parameter& x : model.Parameters()) ASSERT_EQ(x.value.device(), Device::Meta()) << x.name;
}

TEST(Module, LoadsAWholeStateOrNothing) {
  TwoLayers from;
  TwoLayers to;
  from.Initialize({}, 1);
  to.Allocate();
  nn::StateDict state = from.State();
  state["second.weight"] = Zeros({300, 2});
  EXPECT_ERROR(to.LoadState(state), "'second.weight' has shape (300,2), not (300,300)");
  state.erase("second.weight");
  EXPECT_ERROR(to.LoadState(state), "lacks the tensor 'second.weight'");
  EXPECT_EQ(Sum(to.State().at("first.weight")).Item(), 0);

  to.LoadState(from.State());
  EXPECT_EQ(to.Forward(Ones({1, 300})).ToVector(), from.Forward(Ones({1, 300})).ToVector());
}

TEST(Module, ReplacedLayersTakeEffect) {
  TwoLayers model;
  model.Replace("second", std::make_shared<nn::Linear>(300, 7));
  model.Initialize();
  EXPECT_EQ(model.Forward(Ones({1, 300})).shape(), Shape({1, 7}));
  EXPECT_ERROR(model.Replace("second", std::make_shared<nn::Norm>(300)), "another class");
  EXPECT_ERROR(model.Replace("third", std::make_shared<nn::Linear>(1, 1)), "no module named 'third'");
}

TEST_P(ModuleTest, TiedWeightsStayTiedThroughMovesAndLoads) {
  const auto model = OddModel();
  model->To(DType::kBFloat16);
  model->To(device());
  model->LoadState(OddModel()->State());
  EXPECT_FALSE(model->State().contains("head.weight"));

  // Only a head that shares the embedding's row can give this token a logit of exactly zero.
  const Tensor ids = Ones({1, 3}, DType::kInt64, device());
  EXPECT_NE(model->NextTokenLogits(ids).ToVector()[5], 0);
  Fill(Narrow(model->State().at("tokens.weight"), 0, 5, 1), 0);
  EXPECT_EQ(model->NextTokenLogits(ids).ToVector()[5], 0);
}

TEST_P(ModuleTest, PaddedVocabularyRowsTakeNoPart) {
  const auto model = OddModel(device());
  const Tensor table = model->Parameters()[0].value;
  ASSERT_EQ(table.size(0), 128);
  EXPECT_EQ(model->State().at("tokens.weight").size(0), 37);

  const Tensor ids = RandomIds({2, 5}, 37, 1, device());
  const Tensor loss = model->Loss({ids}, ids, Reduction::kMean);
  const Tensor logits = model->Forward({ids});
  EXPECT_EQ(logits.size(-1), 37);
  EXPECT_NEAR(loss.Item(), CrossEntropy(logits, ids).Item(), 1e-6);
  Backward(loss);
  EXPECT_THAT(Narrow(table.grad(), 0, 37, 91).ToVector(), testing::Each(0));
  EXPECT_ERROR(model->Forward({Full({1, 1}, 37, DType::kInt64, device())}).ToVector(), "37");
}

TEST_P(ModuleTest, PackedExamplesGiveTheLogitsThatTheyGiveAlone) {
  models::TransformerConfig llama = models::WithLlamaLayers(OddConfig(), {});
  llama.head_size = 6;
  llama.kv_heads = 1;
  llama.qk_norm = true;
  for (const models::TransformerConfig& config : {OddConfig(), llama}) {
    const auto model = OddModel(device(), config);
    const Tensor first = RandomIds({1, 4}, 37, 1, device());
    const Tensor second = RandomIds({1, 3}, 37, 2, device());
    const Tensor positions = Tensor::FromVector<int64_t>({0, 1, 2, 3, 0, 1, 2}, {1, 7}, device());
    EXPECT_LT(RelativeError(model->Forward({Cat({first, second}, 1), positions}),
                            Cat({model->Forward({first}), model->Forward({second})}, 1)),
              1e-6);
  }
}

}  // namespace
}  // namespace infini_train
