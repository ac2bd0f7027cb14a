#include "infini_train/io/safetensors.h"
#include "infini_train/io/weights.h"
#include "infini_train/nn/containers.h"
#include "infini_train/nn/dropout.h"
#include "infini_train/nn/image_layers.h"
#include "infini_train/nn/init.h"
#include "infini_train/nn/self_attention.h"
#include "infini_train/nn/summary.h"
#include "test/support/errors.h"
#include "test/support/temp_dir.h"
#include "test/support/tensors.h"

namespace infini_train {
namespace {

RUN_ON_EACH_DEVICE(EverydayLayersTest);

struct SmallCnn : nn::Sequential {
  explicit SmallCnn(int64_t classes = 3) {
    Add<nn::Conv2d>(1, 2, 3).Add(Relu).Add<nn::MaxPool2d>(2).Add<nn::Flatten>().Add<nn::Dropout>(0.5);
    Add<nn::Linear>(8, classes);
  }
};

TEST_P(EverydayLayersTest, SequentialRunsItsStepsAndFollowsEval) {
  SmallCnn model;
  model.Initialize(device());
  EXPECT_EQ(nn::Summary(model),
            "0.weight  (2,1,3,3)                 18\n"
            "0.bias    (2)                        2\n"
            "5.weight  (3,8)                     24\n"
            "5.bias    (3)                        3\n"
            "total                               47\n");
  const nn::StateDict w = model.State();
  const Tensor x = Normal({4, 1, 6, 6}, RandomKey(1), 1, DType::kFloat32, device());
  const Tensor features = Flatten(MaxPool2d(Relu(Conv2d(x, w.at("0.weight"), w.at("0.bias"))), 2), 1);
  const Tensor expected = Linear(features, w.at("5.weight"), w.at("5.bias"));
  EXPECT_FALSE(AllClose(model.Forward(x), expected));
  model.Eval();
  EXPECT_TRUE(AllClose(model.Forward(x), expected));
  const Autocast autocast(DType::kBFloat16);
  EXPECT_EQ(model.Forward(x).dtype(), DType::kBFloat16);
  EXPECT_LT(RelativeError(model.Forward(x), expected), 0.03);
}

TEST(ModuleDict, NamesItsChildren) {
  nn::ModuleDict<nn::Linear> heads;
  heads.Add("colour", 4, 3);
  heads.Add("size", 4, 1);
  heads.Initialize();
  EXPECT_FLOAT_EQ(heads["size"](Ones({4})).Item(), Sum(heads.State().at("size.weight")).Item());
  EXPECT_ERROR(heads["shape"], "no module named 'shape'");
  EXPECT_ERROR(heads.Add("size", 1, 1), "two members");
}

TEST_P(EverydayLayersTest, SelfAttentionLooksAheadButNotAtPadding) {
  nn::SelfAttention attention(12, 3);
  attention.Initialize(device());
  const Tensor x = Normal({2, 5, 12}, RandomKey(1), 1, DType::kFloat32, device());
  const Tensor lengths = Reshape(Floats({5, 3}, device()), {2, 1});
  const Tensor out = attention.Forward(x, Arange(5, DType::kInt64, device()) >= lengths);
  const auto short_row = [](const Tensor& all) { return Slice(Slice(all, 0, 1), 1, 0, 3); };
  EXPECT_LT(RelativeError(short_row(out), attention.Forward(short_row(x))), 1e-5);
  EXPECT_GT(RelativeError(short_row(out), short_row(attention.Forward(x))), 0.1);

  // The last token sees the same under the causal kernel.
  const nn::StateDict w = attention.State();
  const Tensor heads = CausalAttention(Reshape(Linear(x, w.at("qkv.weight")), {2, 5, 9, 4}), 3);
  EXPECT_LT(RelativeError(Select(attention.Forward(x), 1, -1),
                          Linear(Flatten(Select(heads, 1, -1), 1), w.at("out.weight"))),
            1e-5);
}

TEST_P(EverydayLayersTest, InitialisersHaveTheirVariance) {
  const Tensor weight = Zeros({64, 32, 2, 4}, DType::kFloat32, device()).set_requires_grad();
  const RandomKey key(1);
  const auto expect = [&](double variance, bool is_uniform) {
    EXPECT_NEAR(Mean(Square(weight)).Item(), variance, 0.04 * variance);
    EXPECT_EQ(Amax(Square(weight)).Item() <= 3.001 * variance, is_uniform);
  };
  nn::init::KaimingUniform(weight, key);
  expect(2.0 / 256, true);
  nn::init::KaimingNormal(weight, key, 1);
  expect(1.0 / 256, false);
  nn::init::XavierUniform(weight, key, 3);
  expect(9 * 2.0 / (256 + 512), true);
  nn::init::XavierNormal(weight, key);
  expect(2.0 / (256 + 512), false);
  nn::init::Constant(weight, 3);
  expect(9, true);
}

TEST_P(EverydayLayersTest, WeightsLoadWholeOrNotAtAll) {
  const TempDir folder;
  const auto path = folder.path() / "weights.safetensors";
  SmallCnn saved;
  saved.Initialize({}, 1);
  io::SaveWeights(saved, path);
  SmallCnn loaded;
  io::LoadWeights(loaded, path, device());
  EXPECT_EQ(loaded.device(), device());
  for (const auto& [name, tensor] : saved.State())
    EXPECT_EQ(loaded.State().at(name).ToVector(), tensor.ToVector());

  SmallCnn other(4);
  other.Allocate();
  EXPECT_ERROR(io::LoadWeights(other, path), "5.bias");
  EXPECT_FALSE(Any(other.State().at("0.weight")).Item<bool>());
  nn::StateDict more = io::ReadSafetensors(path);
  more["extra"] = Ones({1});
  io::WriteSafetensors(path, more);
  EXPECT_ERROR(io::LoadWeights(loaded, path), "no parameter 'extra'");
}

}  // namespace
}  // namespace infini_train
