#include "infini_train/train/trainer.h"

#include <sstream>

#include "infini_train/train/profile_report.h"
#include "test/support/errors.h"
#include "test/support/tensors.h"
#include "test/support/tiny_model.h"

namespace infini_train {
namespace {

RUN_ON_EACH_DEVICE(TrainerTest);

struct TrainingRun {
  TrainingRun(Device device, const train::TrainerOptions& options, double learning_rate = 1e-2,
              std::string_view kind = "adamw")
      : model(OddModel(device)),
        optimizer(optim::MakeOptimizer(
            kind, model->Parameters(),
            {.learning_rate = learning_rate, .dynamic_loss_scale = options.dtype == DType::kFloat16})),
        trainer(*model, *optimizer, data::Loader(std::make_shared<CountingDataset>(), {}), options) {}

  std::unique_ptr<models::Transformer> model;
  std::unique_ptr<optim::Optimizer> optimizer;
  train::Trainer trainer;
};

TEST_P(TrainerTest, UnequalMicroBatchesGiveTheUpdateOfOneBatch) {
  TrainingRun whole(device(), {.batch_size = 6});
  TrainingRun parts(device(), {.batch_size = 2, .accumulation = 3});
  for (int step = 0; step < 6; ++step) {
    const train::StepReport expected = whole.trainer.Step();
    const train::StepReport actual = parts.trainer.Step();
    EXPECT_NEAR(actual.loss, expected.loss, 1e-5);
    EXPECT_NEAR(actual.grad_norm, expected.grad_norm, 1e-4);
  }
  EXPECT_LT(RelativeError(parts.model->State().at("tokens.weight"), whole.model->State().at("tokens.weight")),
            1e-4);
}

void ExpectSameBitsFromGraphAndEager(Device device, std::string_view optimizer) {
  for (DType dtype : {DType::kFloat32, DType::kBFloat16, DType::kFloat16}) {
    train::TrainerOptions options{
        .last_step = 20, .accumulation = 2, .dtype = dtype, .schedule = {optim::ScheduleKind::kCosine, 3}};
    TrainingRun graph(device, options, 1e-2, optimizer);
    options.cuda_graph = false;
    TrainingRun eager(device, options, 1e-2, optimizer);
    for (int step = 1; step <= 20; ++step) {
      ASSERT_EQ(graph.trainer.Step().loss, eager.trainer.Step().loss) << "step " << step;
      // What a caller may do between steps.
      for (const TrainingRun* run : {&graph, &eager}) {
        if (step == 5) train::Evaluate(*run->model, {std::make_shared<CountingDataset>(), 23});
        if (step == 9) Fill(run->model->State().at("blocks.0.mlp.down.weight"), 0.01);
        if (step == 14) run->model->Parameters()[0].value.set_requires_grad(false);
      }
    }
  }
}

TEST_P(TrainerTest, GraphAndEagerRunsGiveTheSameBits) { ExpectSameBitsFromGraphAndEager(device(), "adamw"); }

TEST_P(TrainerTest, GraphAndEagerRunsGiveTheSameBitsWithMuon) {
  ExpectSameBitsFromGraphAndEager(device(), "muon");
}

TEST_P(TrainerTest, AGpuReplaysStepsWithoutCallingTheModel) {
  struct CountingModel : models::Transformer {
    using Transformer::Transformer;
    Tensor Loss(const models::Tokens& tokens, const Tensor& targets, Reduction reduction) const override {
      ++calls;
      return Transformer::Loss(tokens, targets, reduction);
    }
    mutable int calls = 0;
  };
  // Large enough for tuning, flash attention and Hopper's fused product.
  const models::TransformerConfig gpt2{
      .vocab_size = 37, .max_length = 11, .layers = 1, .width = 64, .heads = 2, .mlp_width = 4096};
  for (const models::TransformerConfig& config : {gpt2, models::WithLlamaLayers(gpt2, {})}) {
    CountingModel model(config);
    model.Initialize(device());
    optim::AdamW optimizer(model.Parameters());
    train::Trainer trainer(model, optimizer, data::Loader(std::make_shared<CountingDataset>(), {}),
                           {.batch_size = 48, .dtype = DType::kBFloat16});
    for (int step = 0; step < 6; ++step) trainer.Step();
    EXPECT_LE(model.calls, device() == Device::Cpu() ? 6 : 3);
  }
}

TEST_P(TrainerTest, ProfileAccountsForEachModulesProducts) {
  TrainingRun run(device(), {});
  Profiler profiler;
  run.trainer.Step();
  const std::vector<KernelRecord> records = profiler.Records();
  double forward = 0, backward = 0, end = 0;
  for (const KernelRecord& record : records) {
    if (record.scope == "1.attention.qkv") (record.backward ? backward : forward) += record.work.flops;
    EXPECT_GE(record.start + 1e-5, std::exchange(end, record.start + record.seconds)) << "kernels overlap";
  }
  EXPECT_EQ(forward, 2.0 * (4 * CountingDataset::kLength) * 21 * 63);
  EXPECT_EQ(backward, 2 * forward);
  EXPECT_EQ(records.back().scope, "optimizer");
  EXPECT_THAT(
      train::SummarizeProfile(records, 1),
      testing::AllOf(testing::HasSubstr("*.attention.qkv backward"), testing::HasSubstr("matmul 44x21x63")));
}

TEST_P(TrainerTest, LearnsToCountInEveryDType) {
  for (DType dtype : {DType::kFloat32, DType::kBFloat16, DType::kFloat16}) {
    TrainingRun run(device(), {.last_step = 80, .batch_size = 8, .dtype = dtype});
    EXPECT_NEAR(run.trainer.Step().loss, std::log(37), 0.2);
    std::ostringstream log;
    train::Reporter reporter(log);
    run.trainer.Run(reporter);
    EXPECT_LT(train::Evaluate(*run.model, {std::make_shared<CountingDataset>()}), 0.3) << ToString(dtype);
  }
}

TEST_P(TrainerTest, SmallUpdatesMoveNormWeightsInBFloat16) {
  TrainingRun run(device(), {.dtype = DType::kBFloat16}, 1e-5);
  run.trainer.Step();
  for (float weight : run.model->State().at("norm.weight").ToVector())
    EXPECT_NEAR(std::abs(weight - 1), 1e-5, 1e-6);
}

TEST_P(TrainerTest, StopsWhenTheLossStaysNonFinite) {
  TrainingRun run(device(), {.last_step = 100});
  Fill(run.model->State().at("norm.bias"), NAN);
  const std::vector<float> before = run.model->State().at("tokens.weight").ToVector();
  for (int step = 1; step < 5; ++step) EXPECT_TRUE(run.trainer.Step().skipped);
  EXPECT_ERROR(run.trainer.Step(), "has not been finite from step 1 to step 5");
  EXPECT_EQ(run.model->State().at("tokens.weight").ToVector(), before);
}

TEST_P(TrainerTest, ValidationCountsEachTokenOnce) {
  const auto model = OddModel(device());
  const auto dataset = std::make_shared<CountingDataset>();
  const auto mean_of_first = [&](int64_t sequences) {
    const data::Batch batch = data::Loader(dataset, {.shuffle = false}).Load(0, sequences);
    return train::SummedLoss(*model, batch, device()).Item() / batch.supervised_tokens;
  };
  EXPECT_NEAR(train::Evaluate(*model, {dataset, 5}), mean_of_first(23), 1e-5);
  EXPECT_NEAR(train::Evaluate(*model, {dataset, 5, 2}), mean_of_first(10), 1e-5);
}

TEST_P(TrainerTest, ASteadyStepTakesNoMemoryFromTheSystem) {
  TrainingRun run(device(), {.dtype = DType::kBFloat16});
  run.trainer.Step();
  const MemoryStats warm = CachingAllocator::Of(device()).stats();
  for (int step = 0; step < 5; ++step) run.trainer.Step();
  EXPECT_EQ(CachingAllocator::Of(device()).stats().used, warm.used);
  EXPECT_EQ(CachingAllocator::Of(device()).stats().reserved, warm.reserved);
}

}  // namespace
}  // namespace infini_train
