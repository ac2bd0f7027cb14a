#include "infini_train/models/source.h"

#include "infini_train/models/export.h"
#include "infini_train/models/peft.h"
#include "test/support/errors.h"
#include "test/support/temp_dir.h"
#include "test/support/tensors.h"

namespace infini_train::models {
namespace {

RUN_ON_EACH_DEVICE(ModelFiles);

TEST_P(ModelFiles, LoadWhatWasExportedIntoAnyDType) {
  const TempDir dir;
  for (const char* family : {"gpt2", "llama"}) {
    const ModelSource preset = FindModel("tiny", family);
    Transformer model(preset.config());
    model.Initialize(device(), 1);
    ExportHuggingFace(model, preset, dir.path());

    const ModelSource source = FindModel(dir.path().string());
    ASSERT_TRUE(source.config() == preset.config());
    for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
      Transformer loaded(source.config());
      loaded.To(dtype);
      source.LoadInto(loaded, device());
      for (const auto& [name, value] : model.State()) {
        EXPECT_EQ(RelativeError(loaded.State().at(name), To(value, dtype)), 0) << name;
      }
    }
  }
}

TEST_P(ModelFiles, ExportKeepsChangesTo16BitWeights) {
  const TempDir dir;
  Transformer model(*FindPreset("tiny"));
  model.Initialize(device());
  ExportLlmc(model, FindModel("tiny"), dir / "first.bin");
  const nn::StateDict exact = model.State();
  model.To(DType::kBFloat16);
  Fill(model.State().at("positions.weight"), 0.5);
  ExportLlmc(model, OpenLlmcModel(dir / "first.bin"), dir / "second.bin");

  Transformer loaded(model.config());
  OpenLlmcModel(dir / "second.bin").LoadInto(loaded);
  EXPECT_EQ(Mean(loaded.State().at("positions.weight")).Item(), 0.5);
  EXPECT_EQ(RelativeError(loaded.State().at("tokens.weight"), exact.at("tokens.weight")), 0);
}

TEST(ModelSource, KnowsWhetherItHasWeights) {
  const ModelSource preset = FindModel("d12");
  EXPECT_FALSE(preset.has_weights());
  EXPECT_EQ(preset.eos_ids(), (std::vector<int64_t>{50256}));
  EXPECT_ERROR(preset.LoadInto(Transformer(preset.config())), "has no weights");
}

TEST(ModelSource, RefusesAModelOfOtherShapes) {
  const TempDir dir;
  Transformer model(*FindPreset("tiny"));
  model.Initialize();
  ExportHuggingFace(model, FindModel("tiny"), dir.path());
  EXPECT_ERROR(FindModel(dir.path().string()).LoadInto(Transformer(*FindPreset("tiny", "llama"))),
               "into a model that has no");
}

TEST(ModelSource, WillNotGuessBetweenAPresetAndAFolder) {
  const TempDir dir;
  std::filesystem::create_directory(dir / "gpt2");
  dir.Write("gpt2/config.json", "{}");
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(dir.path());
  EXPECT_ERROR(FindModel("gpt2"), "write ./gpt2 for the folder");
  std::filesystem::current_path(before);
}

TEST(SaveLora, RefusesAdaptersThatPeftCannotName) {
  const TempDir dir;
  Transformer model(*FindPreset("tiny"));
  nn::AddLora(model, "blocks.0.attention.qkv", {}, {{0, 128}});
  model.Initialize();
  EXPECT_ERROR(SaveLora(model, FindModel("tiny"), dir.path()), "not Hugging Face's layers");
}

}  // namespace
}  // namespace infini_train::models
