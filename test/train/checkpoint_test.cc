#include "infini_train/train/checkpoint.h"

#include "infini_train/io/safetensors.h"
#include "infini_train/models/lora.h"
#include "infini_train/train/checkpoint_writer.h"
#include "test/support/errors.h"
#include "test/support/temp_dir.h"
#include "test/support/tensors.h"
#include "test/support/tiny_model.h"

namespace infini_train::train {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

RUN_ON_EACH_DEVICE(CheckpointTest);

struct SavedRun {
  explicit SavedRun(std::unique_ptr<models::Transformer> transformer = OddModel(),
                    DType dtype = DType::kFloat32, bool float8 = false)
      : model(std::move(transformer)),
        optimizer(model->Parameters(),
                  {.learning_rate = 1e-2, .dynamic_loss_scale = dtype == DType::kFloat16, .float8 = float8}),
        options{
            .last_step = 20, .batch_size = 3, .dtype = dtype, .schedule = {optim::ScheduleKind::kCosine}} {}

  std::vector<double> Train(int steps) {
    Trainer trainer(*model, optimizer, data::Loader(std::make_shared<CountingDataset>(), {}), options,
                    progress);
    std::vector<double> losses(steps);
    for (double& loss : losses) loss = trainer.Step().loss;
    progress = trainer.progress();
    return losses;
  }

  // The state as it is, under each of these step numbers.
  void Save(const CheckpointRoot& root, const std::vector<int64_t>& steps,
            const CheckpointOptions& how = {}) const {
    CheckpointWriter writer(root, *model, optimizer, {.model = {{model->config()}}, .lora = lora}, how);
    for (const int64_t step : steps) writer.Save({step, progress.sequences});
    writer.Wait();
  }

  void Resume(const Checkpoint& checkpoint) {
    checkpoint.LoadInto(*model);
    checkpoint.LoadInto(optimizer);
    progress = checkpoint.progress();
  }

  std::unique_ptr<models::Transformer> model;
  optim::AdamW optimizer;
  TrainerOptions options;
  Progress progress;
  std::optional<LoraRecord> lora;
};

TEST_P(CheckpointTest, AFloat8RunResumesBitForBit) {
  if (device() != Device::Cpu() && !Describe(device()).fast_float8) GTEST_SKIP() << "no float8 on this card";
  const auto make = [&](bool float8) {
    return SavedRun(
        OddModel(device(), {.vocab_size = 37, .max_length = 19, .layers = 1, .width = 32, .heads = 2}),
        DType::kBFloat16, float8);
  };
  const TempDir dir;
  SavedRun whole = make(true);
  whole.Train(3);
  whole.Save(CheckpointRoot(dir.path()), {3});
  const std::vector<double> expected = whole.Train(4);

  for (const bool float8 : {true, false}) {
    SavedRun resumed = make(float8);
    resumed.Resume(Checkpoint(dir / "step_00000003"));
    const std::vector<double> losses = resumed.Train(4);
    EXPECT_EQ(losses == expected, float8);
    EXPECT_NEAR(losses.back(), expected.back(), 0.05);
  }
}

std::unique_ptr<models::Transformer> AdaptedOddModel(Device device, uint64_t seed, DType frozen) {
  auto model = std::make_unique<models::Transformer>(OddConfig());
  models::ApplyLora(*model, {.rank = 2}, {"c_attn"});
  nn::StoreFrozenMatricesAs(*model, frozen);
  model->Initialize(device, seed);
  return model;
}

std::set<std::string> Entries(const fs::path& folder) {
  std::set<std::string> names;
  for (const fs::path& entry : fs::directory_iterator(folder)) names.insert(entry.filename());
  names.erase(".infini_train_lock");
  return names;
}

void FlipABit(const fs::path& file, size_t offset) {
  std::string bytes = io::ReadFile(file);
  bytes.at(offset) ^= 1;
  io::WriteFile(file, bytes);
}

TEST_P(CheckpointTest, ResumesBitForBitWhileTrainingGoesOn) {
  for (DType dtype : {DType::kFloat32, DType::kBFloat16, DType::kFloat16}) {
    const TempDir dir;
    const CheckpointRoot root(dir.path());
    SavedRun first(OddModel(device()), dtype);
    CheckpointWriter writer(root, *first.model, first.optimizer);
    first.Train(5);
    writer.Save(first.progress);
    const std::vector<double> expected = first.Train(8);
    writer.Wait();

    SavedRun second(OddModel(device()), dtype);
    second.Train(1);  // Leaves a 16-bit mirror of other weights.
    second.Resume(Checkpoint(root.FolderOf(5)));
    EXPECT_EQ(second.Train(8), expected) << ToString(dtype);
  }
}

TEST_P(CheckpointTest, SavingAtOnceWritesTheSameFilesAsSavingInTheBackground) {
  const TempDir dir;
  const CheckpointRoot root(dir.path());
  SavedRun run(OddModel(device()));
  run.Train(2);
  CheckpointWriter writer(root, *run.model, run.optimizer);
  writer.Save({1});
  writer.SaveNow({2});
  EXPECT_EQ(Checkpoint(root.FolderOf(2)).progress().steps, 2);
  for (const char* name : {"model.safetensors", "optimizer.safetensors"})
    EXPECT_TRUE(io::ReadFile(root.FolderOf(1) / name) == io::ReadFile(root.FolderOf(2) / name)) << name;

  Fill(run.model->Parameters()[0].value.Detach(), std::numeric_limits<double>::infinity());
  EXPECT_ERROR(writer.SaveNow({3}), "is not finite");
  EXPECT_THAT(Entries(dir.path()), ElementsAre("step_00000001", "step_00000002"));
}

TEST(FileDigest, OfAFileReadInPartsIsItsCrc32) {
  const TempDir dir;
  std::string bytes(17'000'001, 'a');
  bytes[9'000'000] = 'b';
  const FileDigest digest = FileDigest::Of(dir.Write("large", bytes));
  EXPECT_EQ(digest.bytes, std::ssize(bytes));
  EXPECT_EQ(digest.crc32, 0xa4784d89);  // From Python's zlib.crc32.
}

TEST_P(CheckpointTest, ResumesOnAnotherDeviceInAnotherDType) {
  for (const auto& [before, after] :
       {std::pair{DType::kFloat16, DType::kFloat32}, {DType::kFloat32, DType::kFloat16}}) {
    const TempDir dir;
    SavedRun first(OddModel(device()), before);
    first.Train(5);
    first.Save(CheckpointRoot(dir.path()), {5});
    SavedRun second(OddModel(), after);
    second.Resume(*FindCheckpoint(dir.path()).checkpoint);
    EXPECT_EQ(second.optimizer.ReadStep().updates, first.optimizer.ReadStep().updates);
    EXPECT_EQ(second.optimizer.ReadStep().loss_scale, after == DType::kFloat16 ? 65536 : 1);
    EXPECT_NEAR(second.Train(1)[0], first.Train(1)[0], 1e-2);
  }
}

TEST_P(CheckpointTest, TiedWeightsAreStoredOnceWithoutPaddingAndStayTied) {
  const TempDir dir;
  SavedRun first(OddModel(device()));
  first.Train(2);
  first.Save(CheckpointRoot(dir.path()), {2});
  const Checkpoint checkpoint(dir / "step_00000002");
  const io::SafetensorsFile file(checkpoint.folder() / "model.safetensors");
  EXPECT_EQ(file.entries().at("tokens.weight").shape, (Shape{37, 21}));
  EXPECT_FALSE(file.entries().contains("head.weight"));

  const models::ModelSource source = checkpoint.Source();
  const models::Transformer model(source.config());
  source.LoadInto(model, device());
  const Tensor head = model.Descendant("head").Parameters()[0].value;
  EXPECT_TRUE(head.IsSame(model.Descendant("tokens").Parameters()[0].value));
  EXPECT_EQ(head.ToVector(), first.model->Parameters()[0].value.ToVector());
}

TEST_P(CheckpointTest, NonFiniteValuesAreNeverSaved) {
  for (const std::string name : {"norm.bias", "norm.bias.exp_avg_sq"}) {
    const TempDir dir;
    const CheckpointRoot root(dir.path());
    const SavedRun run(OddModel(device()));
    run.Save(root, {1});
    nn::StateDict state = run.model->State();
    state.merge(run.optimizer.State());
    Fill(state.at(name), name == "norm.bias" ? NAN : INFINITY);
    EXPECT_ERROR(run.Save(root, {2, 3}, {.keep = 1}), "'" + name + "' is not finite");
    EXPECT_THAT(Entries(dir.path()), ElementsAre("step_00000001"));
  }
}

TEST_P(CheckpointTest, LoraStoresOnlyAdaptersAndKnowsItsBase) {
  const TempDir dir;
  SavedRun first(AdaptedOddModel(device(), 7, DType::kBFloat16), DType::kBFloat16);
  first.lora = RecordLora(*first.model, {{OddConfig()}, "odd", "fresh"}, 7);
  first.Train(3);
  first.Save(CheckpointRoot(dir.path()), {3});
  const Checkpoint checkpoint(dir / "step_00000003");
  EXPECT_EQ(io::SafetensorsFile(checkpoint.folder() / "model.safetensors").entries().size(), 4);
  EXPECT_THAT(checkpoint.record().lora->layers,
              ElementsAre("transformer.h.0.attn.c_attn", "transformer.h.1.attn.c_attn"));

  SavedRun second(AdaptedOddModel(device(), 7, DType::kBFloat16), DType::kBFloat16);
  second.Resume(checkpoint);
  EXPECT_EQ(second.Train(3), first.Train(3));
  EXPECT_NO_THROW(checkpoint.LoadInto(*AdaptedOddModel({}, 7, DType::kFloat32)));
  EXPECT_ERROR(checkpoint.LoadInto(*AdaptedOddModel(device(), 8, DType::kBFloat16)), "another base model");
}

TEST(CheckpointReader, RefusesAnotherModelOrOptimizer) {
  const TempDir dir;
  const CheckpointRoot root(dir.path());
  SavedRun().Save(root, {1});
  SavedRun().Save(root, {2}, {.optimizer_state = false});
  const Checkpoint checkpoint(root.FolderOf(1));
  models::TransformerConfig config = OddConfig();
  config.layers = 3;
  EXPECT_ERROR(checkpoint.LoadInto(*OddModel({}, config)), "lacks the tensor 'blocks.2.");
  EXPECT_ERROR(checkpoint.LoadInto(optim::Sgd(OddModel()->Parameters())), "unexpected tensor");
  EXPECT_ERROR(SavedRun().Resume(Checkpoint(root.FolderOf(2))), "no optimizer state");
}

TEST(CheckpointReader, DetectsDamageToAnyFile) {
  const TempDir dir;
  const CheckpointRoot root(dir / "run");
  SavedRun().Save(root, {1}, {.companions = {{"tokenizer.json", dir.Write("words", std::string(200, 'a'))}}});
  const fs::path folder = root.FolderOf(1);
  ASSERT_EQ(Entries(folder).size(), 4);
  for (const std::string& name : Entries(folder)) {
    const std::string sound = io::ReadFile(folder / name);
    FlipABit(folder / name, sound.size() - 100);
    EXPECT_ERROR(Checkpoint{folder}, "damaged: " + name);
    io::WriteFile(folder / name, sound.substr(0, sound.size() / 2));
    EXPECT_ERROR(Checkpoint{folder}, "damaged: " + name);
    fs::remove(folder / name);
    EXPECT_ERROR(Checkpoint{folder}, "damaged: " + name + " is missing");
    io::WriteFile(folder / name, sound);
  }
  EXPECT_NO_THROW(Checkpoint{folder});
}

TEST(CheckpointRoots, ANewerFormatIsRefusedAndNotPassedOver) {
  const TempDir dir;
  SavedRun().Save(CheckpointRoot(dir.path()), {1, 2});
  dir.Write("step_00000002/checkpoint.json", R"({"format_version": 3})");
  EXPECT_ERROR(FindCheckpoint(dir.path()), "format version 3");
  EXPECT_ERROR(CheckpointRoot(dir.path(), Checkpoint(dir / "step_00000001")), "format version 3");
}

TEST(CheckpointRoots, DamagedNewerOnesArePassedOverAndSetAside) {
  const TempDir dir;
  EXPECT_FALSE(FindCheckpoint(dir / "absent").checkpoint);
  SavedRun().Save(CheckpointRoot(dir.path()), {9, 10});
  for (int round = 0; round < 2; ++round) {
    FlipABit(dir / "step_00000010/model.safetensors", 5000);
    const FoundCheckpoint found = FindCheckpoint(dir.path());
    EXPECT_EQ(found.checkpoint->progress().steps, 9);
    EXPECT_THAT(found.passed_over, ElementsAre(HasSubstr("step_00000010 is damaged")));
    SavedRun().Save(CheckpointRoot(dir.path(), found.checkpoint), {10});
  }
  EXPECT_THAT(Entries(dir.path()), ElementsAre("step_00000009", "step_00000010", "step_00000010.damaged",
                                               "step_00000010.damaged2"));
  for (const char* step : {"step_00000009", "step_00000010"}) fs::remove(dir / step / "checkpoint.json");
  EXPECT_ERROR(FindCheckpoint(dir.path()), "no sound checkpoint");
}

TEST(CheckpointRoots, OnlyTheRunThatResumedTheNewestMaySave) {
  const TempDir dir;
  SavedRun().Save(CheckpointRoot(dir / "a"), {1, 2});
  SavedRun().Save(CheckpointRoot(dir / "b"), {2});
  const Checkpoint newest(dir / "a/step_00000002");
  EXPECT_ERROR(CheckpointRoot(dir / "a"), "did not resume from");
  EXPECT_ERROR(CheckpointRoot(dir / "b", newest), "did not resume from");
  EXPECT_ERROR(CheckpointRoot(dir / "a", Checkpoint(dir / "a/step_00000001")), "step_00000002 is newer");
  EXPECT_ERROR(CheckpointRoot(newest.folder(), newest), "it is a checkpoint");
  EXPECT_NE(CheckpointRoot(dir / "fork", newest).run_id(), newest.run_id());

  const CheckpointRoot root(dir / "a", newest);
  EXPECT_EQ(root.run_id(), newest.run_id());
  EXPECT_ERROR(CheckpointRoot(dir / "a", newest), "another run is saving there");
  EXPECT_ERROR(SavedRun().Save(root, {2}), "exists already");
}

TEST(CheckpointRoots, PruningSparesWhatIsForeignOrInUse) {
  const TempDir dir;
  SavedRun().Save(CheckpointRoot(dir / "other"), {1});
  SavedRun().Save(CheckpointRoot(dir / "run"), {2, 3, 4},
                  {.companions = {{"vocab.json", dir.Write("words", "{}")}}});
  fs::rename(dir / "other/step_00000001", dir / "run/step_00000001");
  dir.Write("run/step_00000002/notes.txt", "the best so far");
  create_directories(dir / "run/.infini_train_partial/of a killed save");

  const CheckpointRoot root(dir / "run", FindCheckpoint(dir / "run").checkpoint);
  SavedRun().Save(root, {5, 6, 7},
                  {.keep = 2, .companions = {{"vocab.json", root.FolderOf(4) / "vocab.json"}}});
  EXPECT_THAT(Entries(dir / "run"), ElementsAre("step_00000001", "step_00000002", "step_00000004",
                                                "step_00000006", "step_00000007"));
  root.Prune(1);
  EXPECT_THAT(Entries(dir / "run"), ElementsAre("step_00000001", "step_00000002", "step_00000007"));
}

}  // namespace
}  // namespace infini_train::train
