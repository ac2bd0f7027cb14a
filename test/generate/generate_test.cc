#include "infini_train/generate/generate.h"

#include "test/support/errors.h"
#include "test/support/tensors.h"
#include "test/support/tiny_model.h"

namespace infini_train {
namespace {

TEST(Sampler, DrawsInProportionToTheTemperedProbabilities) {
  const std::vector<float> logits = {std::log(2.0F), -INFINITY, 0, std::log(3.0F)};
  const auto counts = [&](const generate::SamplerOptions& options, int draws) {
    std::vector<int> drawn(logits.size());
    for (int i = 0; i < draws; ++i) ++drawn[generate::SampleToken(logits, options, (i + 0.5) / draws)];
    return drawn;
  };
  EXPECT_THAT(counts({}, 60), testing::ElementsAre(20, 0, 10, 30));
  EXPECT_THAT(counts({.temperature = 0.5}, 140), testing::ElementsAre(40, 0, 10, 90));
  EXPECT_THAT(counts({.top_k = 2}, 50), testing::ElementsAre(20, 0, 0, 30));
  EXPECT_THAT(counts({.temperature = 0}, 5), testing::ElementsAre(0, 0, 0, 5));
  EXPECT_ERROR(generate::SampleToken(std::vector<float>{1, NAN}, {}, 0.5), "not finite");
}

TEST(Generate, StaysInTheVocabularyPastTheContextAndStops) {
  const auto model = OddModel();
  const std::vector<int64_t> text = generate::Generate(*model, {1, 2}, {.max_new_tokens = 200});
  EXPECT_THAT(text, testing::AllOf(testing::SizeIs(200), testing::Each(testing::Lt(37))));

  const std::vector<int64_t> stopped =
      generate::Generate(*model, {1, 2}, {.max_new_tokens = 200, .stop_ids = {text[30]}});
  EXPECT_EQ(stopped, std::vector(text.begin(), std::find(text.begin(), text.end(), text[30])));
  EXPECT_ERROR(generate::Generate(*model, std::vector<int64_t>(20), {}),
               "20 tokens are more than the model's context of 19");
}

}  // namespace
}  // namespace infini_train
