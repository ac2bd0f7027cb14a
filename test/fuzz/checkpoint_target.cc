// A checkpoint of either format, from which a run then goes on.

#include "infini_train/data/checksum.h"
#include "infini_train/models/lora.h"
#include "infini_train/train/checkpoint_writer.h"
#include "test/fuzz/folder.h"
#include "test/fuzz/models.h"

namespace infini_train::fuzz {
namespace {

class OneSequence : public data::Dataset {
 public:
  int64_t size() const override { return 1; }
  void AppendTo(data::Batch& batch, int64_t /*index*/) const override {
    batch = {.rows = 1, .length = 1, .inputs = {0}, .targets = {0}, .supervised_tokens = 1};
  }
  std::string fingerprint() const override { return "one"; }
  std::string summary() const override { return "one"; }
};

std::unique_ptr<models::Transformer> ModelOf(const train::RunRecord& record) {
  auto model = std::make_unique<models::Transformer>(record.model->config);
  if (record.lora) models::ApplyLora(*model, record.lora->options, record.lora->layers);
  return model;
}

std::string OneRankCheckpoint(const train::RunRecord& record, bool optimizer_state) {
  const TempDir dir;
  const auto model = ModelOf(record);
  model->Initialize();
  const optim::AdamW optimizer(model->Parameters(), {});
  const train::CheckpointRoot root(dir.path());
  train::CheckpointWriter writer(root, *model, optimizer, record, {.optimizer_state = optimizer_state});
  writer.Save({3, 12});
  writer.Wait();
  return PackFolder(root.FolderOf(3));
}

// As two data-parallel ranks write it.
std::string TwoRankCheckpoint(const train::RunRecord& record) {
  const TempDir dir;
  const auto model = ModelOf(record);
  model->Initialize();
  train::Manifest manifest = {.format_version = 2, .run_id = "0", .progress = {3, 12}, .record = record};
  for (const int rank : {0, 1}) {
    nn::PartDict state = model->Parts();
    for (auto& [name, part] : state) part.copy = {rank, 2};
    const train::TensorFile file(state);
    const std::string& name = manifest.model_files.emplace_back(fmt::format("model-{}.safetensors", rank));
    io::WriteSafetensors(dir / name, file.tensors, file.places);
    manifest.files[name] = train::FileDigest::Of(dir / name);
  }
  dir.Write(train::kManifestFile, ManifestToJson(manifest));
  return PackFolder(dir.path());
}

std::vector<std::string> CheckpointSeeds() {
  const train::LoraRecord lora = {.options = {.rank = 1}, .layers = {"v_proj"}};
  return {
      OneRankCheckpoint({.model = {{LeastGpt2()}}, .learned_length = 2, .settings = {{"seed", "5"}}}, false),
      OneRankCheckpoint({.model = {{LeastLlama()}}, .lora = lora}, true),
      TwoRankCheckpoint({.model = {{LeastLlama()}}})};
}

// Mends the checksums, which would otherwise stop every mutation.
void Reseal(const Unpacked& folder) {
  const std::string text = io::ReadFile(folder / train::kManifestFile);
  if (text.starts_with(R"({"crc32")")) {
    const std::string rest = text.substr(text.find('\n') + 1);
    folder.Put(train::kManifestFile, fmt::format("{{\"crc32\": {},\n{}", data::Checksum(rest), rest));
  }
  train::Manifest manifest = train::ReadManifest(folder.path());
  for (auto& [name, digest] : manifest.files) {
    Require((folder / name).parent_path() == folder.path());
    if (exists(folder / name)) digest = train::FileDigest::Of(folder / name);
  }
  folder.Put(train::kManifestFile, ManifestToJson(manifest));
}

void UseCheckpoint(std::string_view input) {
  const Unpacked folder(input);
  Reseal(folder);
  const train::Checkpoint checkpoint(folder.path());
  const train::RunRecord& record = checkpoint.record();
  // A base model is not in the folder: it lies anywhere, or is fresh and of any size.
  if (record.lora && !record.lora->base.empty()) return;
  const models::ModelSource source = checkpoint.Source();
  const auto model = ModelOf(record);
  if (record.lora && model->ParameterCount() > 10'000) return;

  if (record.lora) {
    model->Initialize({}, record.lora->base_seed);
    checkpoint.LoadInto(*model);
  } else {
    source.LoadInto(*model);
  }
  optim::AdamW optimizer(model->Parameters(), {});
  if (checkpoint.has_optimizer_state()) checkpoint.LoadInto(optimizer);
  const train::Progress progress = checkpoint.progress();
  train::Trainer trainer(*model, optimizer, data::Loader(std::make_shared<OneSequence>(), {}),
                         {.last_step = progress.steps + 1, .batch_size = 1}, progress);
  Require(trainer.Step().step == progress.steps + 1);
}

}  // namespace

const Target kCheckpoint = {"checkpoint", CheckpointSeeds, UseCheckpoint};

}  // namespace infini_train::fuzz
