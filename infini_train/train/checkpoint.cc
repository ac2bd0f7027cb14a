#include "infini_train/train/checkpoint.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include "infini_train/io/safetensors.h"
#include "infini_train/train/stored_state.h"

namespace infini_train::train {
namespace {

namespace fs = std::filesystem;

// The tensors of one of a manifest's lists of files.
class StoredTensors {
 public:
  StoredTensors(fs::path folder, const std::vector<std::string>& files) : folder_(std::move(folder)) {
    for (const std::string& name : files) {
      const auto file = std::make_shared<const io::SafetensorsFile>(folder_ / name);
      for (const auto& [tensor, entry] : file->entries()) homes_[tensor] = file;
    }
  }

  bool contains(const std::string& name) const { return homes_.contains(name); }
  void Ignore(const std::string& name) { homes_.erase(name); }

  void CheckSameAs(const nn::StateDict& state) const {
    for (const auto& [name, tensor] : state) {
      INFINI_CHECK(contains(name), "the checkpoint {} lacks the tensor '{}'", folder_.string(), name);
      homes_.at(name)->Find(name, tensor.shape());
    }
    for (const auto& [name, file] : homes_) {
      INFINI_CHECK(state.contains(name), "the checkpoint {} has the unexpected tensor '{}'", folder_.string(),
                   name);
    }
  }

  void Read(const nn::StateDict& state) const {
    for (const auto& [name, tensor] : state) homes_.at(name)->Read(name, tensor);
  }

 private:
  fs::path folder_;
  std::map<std::string, std::shared_ptr<const io::SafetensorsFile>> homes_;
};

// Either may have been through 16 bits. Weights near zero still show even slight tuning.
bool EqualButForRounding(float a, float b) { return std::abs(a - b) <= std::abs(a) / 128 + 1e-7F; }

void CheckBaseSamples(const StoredTensors& stored, const nn::StateDict& samples, const fs::path& folder) {
  stored.CheckSameAs(samples);
  for (const auto& [name, sample] : samples) {
    const Tensor expected = Tensor::Empty(sample.shape());
    stored.Read({{name, expected}});
    INFINI_CHECK(std::ranges::equal(expected.ToVector(), sample.ToVector(), EqualButForRounding),
                 "the adapters of {} were trained on another base model: its '{}' differs", folder.string(),
                 name);
  }
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& folder)
    : folder_(weakly_canonical(absolute(folder))), manifest_(ReadManifest(folder_)) {
  for (const auto& [name, written] : manifest_.files) {
    if (!exists(folder_ / name)) throw DamagedCheckpoint(folder_, name + " is missing");
    const FileDigest found = FileDigest::Of(folder_ / name);
    if (found.bytes != written.bytes)
      throw DamagedCheckpoint(folder_,
                              fmt::format("{} has {} bytes, not {}", name, found.bytes, written.bytes));
    if (found.crc32 != written.crc32) throw DamagedCheckpoint(folder_, name + " does not match its checksum");
  }
}

bool Checkpoint::IsAt(const fs::path& folder) {
  std::error_code unreadable;  // Whoever opens the folder reports it.
  return exists(folder / kManifestFile, unreadable);
}

models::ModelSource Checkpoint::Source() const {
  INFINI_CHECK(record().model.has_value(), "the checkpoint {} does not describe its model", folder_.string());
  if (record().lora) return OpenBase();
  const models::TransformerConfig& config = record().model->config;
  const StoredTensors weights(folder_, manifest_.model_files);
  weights.CheckSameAs(models::Transformer(config).State());
  return {*record().model, folder_,
          fmt::format("{} weights loaded from the checkpoint {}", config.family, folder_.string()), folder_,
          [weights](const nn::StateDict& state) { weights.Read(state); }};
}

models::ModelSource Checkpoint::OpenBase() const {
  const fs::path base = record().lora->base;
  if (base.empty()) {
    return {*record().model, folder_,
            fmt::format("{} with the fresh weights of seed {}", record().model->config.family,
                        record().lora->base_seed)};
  }
  if (!IsAt(base))
    return is_regular_file(base) ? models::OpenLlmcModel(base) : models::FindModel(base.string());
  const Checkpoint whole(base);
  INFINI_CHECK(!whole.record().lora, "{} holds adapters, not a base model", base.string());
  return whole.Source();
}

void Checkpoint::LoadInto(const nn::Module& model) const {
  const StoredState state(model, record());
  const StoredTensors weights(folder_, manifest_.model_files);
  weights.CheckSameAs(state.weights);
  CheckBaseSamples({folder_, manifest_.base_sample_files}, state.base_samples, folder_);
  weights.Read(state.weights);
}

void Checkpoint::LoadInto(const optim::Optimizer& optimizer) const {
  INFINI_CHECK(has_optimizer_state(), "the checkpoint {} has no optimizer state", folder_.string());
  nn::StateDict state = optimizer.State();
  StoredTensors stored(folder_, manifest_.optimizer_files);
  for (const char* only_in_float16 : {"loss_scale", "calm_steps"}) {
    if (!stored.contains(only_in_float16)) state.erase(only_in_float16);
    if (!state.contains(only_in_float16)) stored.Ignore(only_in_float16);
  }
  stored.CheckSameAs(state);
  stored.Read(state);
}

}  // namespace infini_train::train
