#include "infini_train/generate/generate.h"

#include "infini_train/core/repeated_work.h"
#include "infini_train/models/lora.h"
#include "infini_train/nn/int8.h"
#include "test/support/errors.h"
#include "test/support/tensors.h"
#include "test/support/tiny_model.h"

namespace infini_train {
namespace {

using generate::GenerateAll;
using generate::GenerateOptions;
using generate::Ids;

RUN_ON_EACH_DEVICE(Generation);

// With weights so large that each token changes what follows.
models::TransformerConfig Lively(models::TransformerConfig config = OddConfig()) {
  config.init_stddev = 2 / std::sqrt(config.width);
  config.tied_head = false;
  return config;
}

// Sizes that suit the tensor cores.
models::TransformerConfig RoundLlama() {
  return Lively(models::WithLlamaLayers(
      {.vocab_size = 37, .max_length = 19, .layers = 2, .width = 64, .heads = 4, .kv_heads = 2}, {}));
}

Tensor UncachedLogits(const models::Transformer& model, std::span<const int64_t> ids) {
  const NoGrad no_grad;
  return model.NextTokenLogits(
      Tensor::FromHost(ids.data(), {1, std::ssize(ids)}, DType::kInt64, model.device()));
}

std::vector<Ids> UnevenPrompts() { return {{1, 2, 3, 4, 5, 6, 7, 8, 9}, {30}, {7, 7, 36, 0}}; }

// The largest error of the logits of a prefill and five steps, against uncached ones of `reference`.
double CacheError(const models::Transformer& model, const models::Transformer& reference, DType dtype) {
  const NoGrad no_grad;
  const Autocast autocast(dtype);
  std::vector<Ids> texts = UnevenPrompts();
  generate::Decoder decoder(model, 3, 14);
  const Tensor logits = Clone(decoder.Prefill({texts.begin(), texts.end()}));
  RepeatedWork step(model.device(), [&] { CopyInto(logits, decoder.Step()); });
  double worst = 0;
  for (int64_t i = 0;; ++i) {
    for (int64_t row = 0; row < 3; ++row) {
      const Autocast exact(DType::kFloat32);
      const double error = RelativeError(Narrow(logits, 0, row, 1), UncachedLogits(reference, texts[row]));
      if (!(error <= worst)) worst = std::isnan(error) ? INFINITY : error;
      Fill(Narrow(decoder.positions(), 0, row, 1), std::ssize(texts[row]));
      Fill(Narrow(decoder.ids(), 0, row, 1), texts[row].emplace_back(5 * i + row));
    }
    if (i == 5) return worst;
    step.Run();
  }
}

TEST_P(Generation, CachedLogitsMatchUncachedOnes) {
  models::TransformerConfig qwen3 = RoundLlama();
  qwen3.qk_norm = true, qwen3.head_size = 10;
  for (const auto& config : {Lively(), RoundLlama(), qwen3}) {
    const auto model = OddModel(device(), config);
    EXPECT_LT(CacheError(*model, *model, DType::kFloat32), 1e-5);
    EXPECT_LT(CacheError(*model, *model, DType::kFloat16), 1e-2);
    EXPECT_LT(CacheError(*model, *model, DType::kBFloat16), 8e-2);
  }
}

TEST_P(Generation, AdaptersAndInt8WeightsKeepTheLogits) {
  const auto adapted = [] {
    auto model = OddModel(device(), RoundLlama());
    models::AdaptLayers(*model, models::SelectLayers(RoundLlama(), {"q_proj", "down_proj", "lm_head"}),
                        {.rank = 2});
    model->Initialize(device());
    for (const auto& [name, value] : model->State()) {
      if (name.ends_with("lora.b")) CopyInto(value, Normal(value.shape(), RandomKey(1), 0.05));
    }
    return model;
  };
  const auto model = adapted(), reference = adapted();
  EXPECT_LT(CacheError(*model, *reference, DType::kFloat32), 1e-5);
  nn::QuantizeToInt8(*model);
  EXPECT_EQ(model->State().at("blocks.1.mlp.down.weight").dtype(), DType::kInt8);
  EXPECT_LT(CacheError(*model, *model, DType::kFloat32), 1e-5);
  EXPECT_LT(CacheError(*model, *reference, DType::kBFloat16), 0.12);
  EXPECT_GT(CacheError(*OddModel(device(), RoundLlama()), *reference, DType::kFloat32), 0.3);
}

TEST_P(Generation, AnInt8HeadWithstandsHugeInputs) {
  const NoGrad no_grad;
  nn::Classifier head(32, 300, 0.1);
  head.Initialize(device());
  // As in GPT-2, a column that is almost constant meets an input in the hundreds.
  CopyInto(Narrow(head.State().at("weight"), 1, 5, 1), Normal({300, 1}, RandomKey(1), 0.001) - 0.2);
  const Tensor x = Normal({4, 32}, RandomKey(2), 1, DType::kFloat32, device());
  Fill(Narrow(x, 1, 5, 1), 200);
  const Tensor rounded = nn::Int8Classifier(head, head.State().at("weight")).Forward(x);
  EXPECT_LT(RelativeError(rounded + 40, head.Forward(x) + 40), 0.01);
}

TEST_P(Generation, EachPromptOfAnUnevenBatchGetsItsOwnGreedyTextPastTheWindow) {
  for (const auto& config : {Lively(), RoundLlama()}) {
    const auto model = OddModel(device(), config);
    const std::vector<Ids> prompts = UnevenPrompts();
    const std::vector<Ids> texts =
        GenerateAll(*model, prompts, {.max_new_tokens = 22, .sampler = {.temperature = 0}});
    for (size_t row = 0; row < prompts.size(); ++row) {
      Ids text = prompts[row];
      for (int i = 0; i < 22; ++i) {
        const auto logits =
            UncachedLogits(*model, std::span(text).last(std::min<size_t>(text.size(), 19))).ToVector();
        text.push_back(std::ranges::max_element(logits) - logits.begin());
      }
      EXPECT_EQ(texts[row], Ids(text.end() - 22, text.end()));
    }
  }
}

TEST_P(Generation, RepeatsSampleIndependentlyAndAlikeInAnyBatch) {
  const auto model = OddModel(device(), RoundLlama());
  const Autocast autocast(DType::kFloat32);
  const std::vector<Ids> prompts(3, {1, 2});
  GenerateOptions options{.max_new_tokens = 25, .sampler = {.top_p = 0.9, .repetition_penalty = 1.3}};
  const std::vector<Ids> texts = GenerateAll(*model, prompts, options);
  EXPECT_NE(texts[0], texts[1]);
  EXPECT_NE(texts[1], texts[2]);
  EXPECT_THAT(texts, testing::Each(testing::AllOf(testing::SizeIs(25), testing::Each(testing::Lt(37)))));
  options.batch_size = 2, options.cuda_graph = false;
  EXPECT_EQ(GenerateAll(*model, prompts, options), texts);

  // Each text ends at its own first stop token, and all of it is streamed.
  std::vector<Ids> streamed(3), expected;
  options.stop_ids = {texts[0][10], texts[1][20]};
  options.on_token = [&](int64_t prompt, int64_t id) { streamed.at(prompt).push_back(id); };
  expected.reserve(3);
  for (const Ids& text : texts)
    expected.emplace_back(text.begin(), std::ranges::find_first_of(text, options.stop_ids));
  EXPECT_EQ(GenerateAll(*model, prompts, options), expected);
  EXPECT_EQ(streamed, expected);
}

TEST_P(Generation, EnoughBeamsFindTheLikeliestText) {
  models::TransformerConfig config = RoundLlama();
  config.vocab_size = 3;
  const auto model = OddModel(device(), config);
  for (const int64_t window : {19, 4}) {
    std::map<double, Ids> by_score;
    for (int64_t number = 0; number < 81; ++number) {
      Ids text = {2, 1};
      double score = 0;
      for (int64_t rest = number; text.size() < 6; rest /= 3) {
        const auto logits =
            UncachedLogits(*model, std::span(text).last(std::min<size_t>(text.size(), window))).ToVector();
        score += logits[text.emplace_back(rest % 3)] -
                 std::log(std::exp(logits[0]) + std::exp(logits[1]) + std::exp(logits[2]));
      }
      by_score[score] = {text.begin() + 2, text.end()};
    }
    EXPECT_EQ(generate::Generate(*model, {2, 1}, {.max_new_tokens = 4, .window = window, .beams = {27}}),
              by_score.rbegin()->second);
  }
}

TEST(GenerationMistakes, AreNamed) {
  const auto model = OddModel();
  EXPECT_ERROR(generate::Generate(*model, Ids(20), {}), "20 tokens are more than the model's context of 19");
  EXPECT_ERROR(generate::Generate(*model, {}, {}), "at least one token");
  Fill(model->State().at("norm.weight"), NAN);
  EXPECT_ERROR(generate::Generate(*model, {1}, {}), "not finite");
  EXPECT_ERROR(generate::Generate(*model, {1}, {.beams = {2}}), "not finite");
}

}  // namespace
}  // namespace infini_train
