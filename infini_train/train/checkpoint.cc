#include "infini_train/train/checkpoint.h"

#include <algorithm>
#include <cmath>

#include "infini_train/train/stored_state.h"
#include "infini_train/train/stored_tensors.h"

namespace infini_train::train {
namespace {

namespace fs = std::filesystem;

// Either may have been through 16 bits. Weights near zero still show even slight tuning.
bool EqualButForRounding(float a, float b) { return std::abs(a - b) <= std::abs(a) / 128 + 1e-7F; }

void CheckBaseSamples(const StoredTensors& stored, const nn::PartDict& samples, const fs::path& folder) {
  stored.CheckSameAs(samples);
  for (const auto& [name, sample] : samples) {
    for (const auto& [box, values] : sample.pieces) {
      const nn::Piece expected{box, Tensor::Empty(box.sizes)};
      stored.Read(name, expected);
      INFINI_CHECK(std::ranges::equal(expected.values.ToVector(), values.ToVector(), EqualButForRounding),
                   "the adapters of {} were trained on another base model: its '{}' differs", folder.string(),
                   name);
    }
  }
}

// Empty if the file is as it was written.
std::string DamageTo(const fs::path& folder, const std::string& name, const FileDigest& written) {
  if (!exists(folder / name)) return name + " is missing";
  const FileDigest found = FileDigest::Of(folder / name);
  if (found.bytes != written.bytes)
    return fmt::format("{} has {} bytes, not {}", name, found.bytes, written.bytes);
  return found.crc32 != written.crc32 ? name + " does not match its checksum" : "";
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& folder, const comm::ProcessGroup& ranks)
    : folder_(weakly_canonical(absolute(folder))), manifest_(ReadManifest(folder_)) {
  std::string found;
  int turn = 0;
  for (const auto& [name, written] : manifest_.files) {
    if (turn++ % ranks.size() == ranks.rank() && found.empty()) found = DamageTo(folder_, name, written);
  }
  for (const std::string& damage : ranks.AllGatherBytes(found)) {
    if (!damage.empty()) throw DamagedCheckpoint(folder_, damage);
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
  weights.CheckSameAs(models::Transformer(config).Parts());
  return {*record().model, folder_,
          fmt::format("{} weights loaded from the checkpoint {}", config.family, folder_.string()), folder_,
          [weights](const nn::PartDict& state) { weights.Read(state); }};
}

models::ModelSource Checkpoint::OpenBase() const {
  const fs::path base = record().lora->base;
  if (base.empty()) {
    return {*record().model, folder_,
            fmt::format("{} with the fresh weights of seed {}", record().model->config.family,
                        record().lora->base_seed)};
  }
  if (std::error_code unreadable; !IsAt(base))  // FindModel reports it.
    return is_regular_file(base, unreadable) ? models::OpenLlmcModel(base) : models::FindModel(base.string());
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
  nn::PartDict state = optimizer.Parts();
  StoredTensors stored(folder_, manifest_.optimizer_files);
  const auto is_for_one_precision = [](const std::string& name) {
    return name == "loss_scale" || name == "calm_steps" || name.ends_with(".float8_peaks");
  };
  std::erase_if(state,
                [&](const auto& x) { return is_for_one_precision(x.first) && !stored.contains(x.first); });
  stored.IgnoreIf(
      [&](const std::string& name) { return is_for_one_precision(name) && !state.contains(name); });
  stored.CheckSameAs(state);
  stored.Read(state);
}

}  // namespace infini_train::train
