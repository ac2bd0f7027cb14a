// Ranks are threads here. test/programs/distributed_test.py runs processes.

#include "infini_train/parallel/model.h"

#include <gtest/gtest.h>

#include "infini_train/autograd/mode.h"
#include "infini_train/comm/world.h"
#include "infini_train/core/random.h"
#include "infini_train/models/lora.h"
#include "infini_train/ops/ops.h"
#include "infini_train/train/checkpoint_writer.h"
#include "test/support/errors.h"
#include "test/support/temp_dir.h"

namespace infini_train::parallel {
namespace {

// Seven sequences that each pack two examples, and leave out different numbers of targets.
class UnevenDataset : public data::Dataset {
 public:
  int64_t size() const override { return 7; }
  void AppendTo(data::Batch& batch, int64_t index) const override {
    ++batch.rows;
    batch.length = 6;
    for (int64_t t = 0; t < batch.length; ++t) {
      batch.inputs.push_back((index * 11 + t * t) % 37);
      batch.targets.push_back(t < index % 4 ? data::kNoTarget : (index * 5 + t * 7) % 37);
      batch.positions.push_back(t % (index + 2));
    }
    batch.supervised_tokens += batch.length - index % 4;
  }
  std::string fingerprint() const override { return "uneven"; }
  std::string summary() const override { return "uneven"; }
};

// What is trained, and how. Its sizes are multiples of nothing.
struct Recipe {
  std::string family = "gpt2";
  bool tied = true;
  std::vector<std::string> lora_targets;
  models::Recomputation recomputation = models::Recomputation::kNone;
  std::string optimizer = "adamw";
  DType dtype = DType::kFloat32;
  bool float8 = false;

  models::TransformerConfig Config() const {
    models::TransformerConfig config{.vocab_size = 37,
                                     .max_length = 9,
                                     .layers = 5,
                                     .width = 18,
                                     .heads = 3,
                                     .mlp_width = 29,
                                     .init_stddev = 0.2};
    if (family != "gpt2") {
      config = WithLlamaLayers(config, {});
      config.family = family;
      config.heads = 6;
      config.qk_norm = family == "qwen3";
    }
    if (float8) config = {.vocab_size = 37, .max_length = 9, .layers = 2, .width = 32, .heads = 2};
    config.tied_head = tied;
    return config;
  }
};

struct Division {
  int data = 1;
  Layout layout;

  int ranks() const { return data * layout.tensor * layout.pipeline; }
};

// Takes two steps, from the newest checkpoint in `root` if there is one, and saves them there. Returns their
// losses and gradient norms, the validation loss, and some logits, which must be the same on all ranks.
std::vector<double> TakeSteps(const Recipe& recipe, const Division& division,
                              const std::filesystem::path& root) {
  const std::optional<train::Checkpoint> resumed = train::FindCheckpoint(root).checkpoint;
  std::vector<std::vector<double>> results(division.ranks());
  comm::RunRanks(
      {.device = "cpu", .threads = division.ranks(), .timeout_seconds = 60},
      [&](const comm::ProcessGroup& world) {
        models::Transformer whole(recipe.Config());
        whole.set_recomputation(recipe.recomputation);
        train::RunRecord record;
        if (!recipe.lora_targets.empty()) {
          models::ApplyLora(whole, {.rank = 2, .alpha = 4}, recipe.lora_targets);
          nn::StoreFrozenMatricesAs(whole, recipe.dtype);
          record.lora.emplace();
        }
        std::optional<Model> part;
        if (world.size() > 1) part.emplace(whole, world, division.layout, recipe.dtype);
        models::LanguageModel& model = part ? static_cast<models::LanguageModel&>(*part) : whole;
        model.Initialize(world.device(), 3);
        // With a large epsilon, Adam does not magnify the rounding of gradients that are zero in theory.
        const optim::OptimizerOptions options{.learning_rate = 0.02,
                                              .epsilon = 1e-3,
                                              .weight_decay = 0.1,
                                              .max_grad_norm = 1,
                                              .dynamic_loss_scale = recipe.dtype == DType::kFloat16,
                                              .float8 = recipe.float8};
        const auto optimizer = part ? part->MakeOptimizer(recipe.optimizer, options)
                                    : optim::MakeOptimizer(recipe.optimizer, whole.Parameters(), options);
        if (resumed) {
          resumed->LoadInto(model);
          resumed->LoadInto(*optimizer);
        }

        const auto dataset = std::make_shared<UnevenDataset>();
        train::Trainer trainer(model, *optimizer, data::Loader(dataset, {}),
                               {.batch_size = 2, .accumulation = 6 / division.data, .dtype = recipe.dtype},
                               resumed ? resumed->progress() : train::Progress());
        std::vector<double>& result = results[world.rank()];
        for (int step = 0; step < 2; ++step) {
          const train::StepReport report = trainer.Step();
          result.insert(result.end(), {report.loss, report.grad_norm});
        }
        const train::CheckpointRoot saves(root, resumed, world);
        train::CheckpointWriter writer(saves, model, *optimizer, record);
        writer.Save(trainer.progress());

        const Autocast autocast(recipe.dtype);
        const NoGrad no_grad;
        result.push_back(train::Evaluate(model, {dataset, 3}));
        for (const float logit :
             model.NextTokenLogits(Tensor::FromVector<int64_t>({3, 36, 20, 0, 18}, {1, 5})).ToVector())
          result.push_back(logit);
        writer.Wait();
      });
  for (const std::vector<double>& result : results) EXPECT_EQ(result, results[0]);
  return results[0];
}

// Goes through the divisions in turn, each resuming from the one before, beside a single rank.
void ExpectSerialResults(const Recipe& recipe, const std::vector<Division>& divisions, double tolerance) {
  const TempDir dir;
  for (const Division& division : divisions) {
    const auto& [tensor, sequence, pipeline, stages_per_rank, schedule, zero_stage] = division.layout;
    SCOPED_TRACE(
        fmt::format("{} tied {}, {} LoRA targets, recomputation {}, {}; data {}, ZeRO {}, tensor {}, "
                    "sequence {}, pipeline {} x {}, schedule {}",
                    recipe.family, recipe.tied, recipe.lora_targets.size(),
                    static_cast<int>(recipe.recomputation), recipe.optimizer, division.data, zero_stage,
                    tensor, sequence, pipeline, stages_per_rank, static_cast<int>(schedule)));
    const std::vector<double> expected = TakeSteps(recipe, {}, dir / "serial");
    const std::vector<double> ours = TakeSteps(recipe, division, dir / "divided");
    for (size_t i = 0; i < expected.size(); ++i)
      ASSERT_NEAR(ours[i], expected[i], tolerance * std::max(1.0, std::abs(expected[i]))) << "result " << i;
  }
}

const Division kHybrid = {2, {.tensor = 2, .sequence = true, .pipeline = 2, .zero_stage = 3}};

TEST(ParallelModel, RandomLayoutsGiveTheSerialResults) {
  uint64_t draws = 0;
  const auto pick = [&]<typename T>(std::initializer_list<T> choices) {
    return choices.begin()[RandomKey(1).Bits(draws++) % choices.size()];
  };
  const auto any_division = [&] {
    Division division;
    do {
      const int pipeline = pick({1, 1, 2, 2, 3, 4});
      division = {pick({1, 2, 3}),
                  {pick({1, 2, 3}), pick({false, true}), pipeline, pipeline == 2 ? pick({1, 2}) : 1,
                   static_cast<ScheduleKind>(pick({0, 1, 2})), pick({0, 1, 2, 3})}};
    } while (division.ranks() > 8);
    return division;
  };
  using Targets = std::vector<std::string>;
  for (int trial = 0; trial < 8; ++trial) {
    const Recipe recipe{pick({"gpt2", "llama", "qwen3"}), pick({true, false}),
                        pick({Targets(), Targets(), Targets{"all-linear", "lm_head"}, Targets{"c_attn"}}),
                        static_cast<models::Recomputation>(pick({0, 1, 2})), pick({"adamw", "adamw", "sgd"})};
    ExpectSerialResults(recipe, {any_division(), any_division()}, 2e-5);
  }
}

TEST(ParallelModel, CutsAnAdapterOnPartOfAPackedLayer) {
  ExpectSerialResults({.family = "llama", .lora_targets = {"q_proj", "v_proj", "up_proj"}}, {kHybrid, {}},
                      2e-5);
}

// Muon's steps go through bfloat16, which magnifies the slightest difference.
TEST(ParallelModel, MuonSeesWholeMatrices) {
  ExpectSerialResults({.family = "llama", .optimizer = "muon"}, {kHybrid, {3, {.zero_stage = 1}}}, 2e-2);
}

// Adam would turn the rounding of small gradients into whole steps, and the runs would drift apart.
TEST(ParallelModel, TrainsInLowPrecision) {
  const Division zero2 = {2, {.zero_stage = 2}};
  Recipe recipe{.optimizer = "sgd", .dtype = DType::kBFloat16};
  ExpectSerialResults(recipe, {kHybrid, {2, {.zero_stage = 1}}}, 5e-2);
  recipe.float8 = true;
  ExpectSerialResults(recipe, {kHybrid, zero2}, 3e-2);
  recipe = {.family = "llama", .lora_targets = {"all-linear"}, .optimizer = "sgd", .dtype = DType::kBFloat16};
  ExpectSerialResults(recipe, {kHybrid}, 5e-2);
}

TEST(ParallelModel, RefreshHandsChangedSharesToAllRanks) {
  const auto halved_loss = [](int ranks) {
    double loss = 0;
    comm::RunRanks({.device = "cpu", .threads = ranks, .timeout_seconds = 60},
                   [&](const comm::ProcessGroup& world) {
                     const models::Transformer whole(Recipe().Config());
                     Model model(whole, world, {.zero_stage = 1});
                     model.Initialize(world.device(), 3);
                     const Tensor ids = Tensor::FromVector<int64_t>({3, 36, 20, 0, 18}, {1, 5});
                     const auto before = model.Loss({ids}, ids, Reduction::kMean).Item<double>();
                     for (const auto& [name, share] : model.State()) CopyInto(share, share.Detach() / 2);
                     model.Refresh();
                     const auto after = model.Loss({ids}, ids, Reduction::kMean).Item<double>();
                     EXPECT_GT(std::abs(after - before), 0.01);
                     if (world.rank() == 0) loss = after;
                   });
    return loss;
  };
  EXPECT_NEAR(halved_loss(2), halved_loss(1), 1e-5);
}

TEST(Layout, RefusesWhatCannotWork) {
  const models::TransformerConfig config = Recipe().Config();
  EXPECT_ERROR((Layout{.tensor = 2, .pipeline = 2}.Check(config, 6)),
               "a multiple of 4 ranks, but the job has 6");
  EXPECT_ERROR(Layout{.tensor = 4}.Check(config, 4), "the model's 3 key and value heads");
  EXPECT_ERROR((Layout{.pipeline = 3, .stages_per_rank = 2}.Check(config, 3)),
               "6 pipeline stages cannot divide");
  EXPECT_ERROR(Layout{.stages_per_rank = 2}.Check(config, 2), "need a pipeline");
  EXPECT_ERROR(Layout{.zero_stage = 4}.Check(config, 2), "from 0 to 3");
}

}  // namespace
}  // namespace infini_train::parallel
