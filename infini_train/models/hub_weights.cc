#include "infini_train/models/hub_weights.h"

#include <algorithm>
#include <map>
#include <memory>

#include "infini_train/core/progress.h"
#include "infini_train/io/safetensors.h"
#include "infini_train/models/hub_files.h"
#include "infini_train/models/json_settings.h"
#include "infini_train/models/names.h"

namespace infini_train::models {
namespace {

namespace fs = std::filesystem;

// Each tensor's file, by the tensor's name.
using Shards = std::map<std::string, std::shared_ptr<const io::SafetensorsFile>>;

void AddShard(const fs::path& path, Shards& shards) {
  const auto file = std::make_shared<const io::SafetensorsFile>(path);
  for (const auto& [name, entry] : file->entries()) {
    INFINI_CHECK(shards.emplace(name, file).second, "the tensor '{}' is in both {} and {}", name,
                 shards.at(name)->path().string(), path.string());
  }
}

Shards OpenIndexedShards(const fs::path& index) {
  const JsonSettings files(io::Field(io::ReadJson(index), "weight_map"), index.string() + ": weight_map");
  Shards shards;
  for (const auto& [name, value] : files.object().items()) {
    // Only the spelling is checked, because the files of Hugging Face's cache link out of their folder.
    const fs::path relative = files.Get<std::string>(name);
    files.Expect(relative.is_relative() && std::ranges::count(relative, "..") == 0, name,
                 "a file inside the folder");
    const fs::path path = index.parent_path() / relative;
    const auto is_open = [&](const auto& item) { return item.second->path() == path; };
    if (!shards.contains(name) && std::ranges::none_of(shards, is_open)) AddShard(path, shards);
    INFINI_CHECK(shards.contains(name), "{} lacks the tensor '{}', which {} places there", path.string(),
                 name, kShardIndexFile);
  }
  return shards;
}

Shards OpenShards(const fs::path& folder) {
  // A dangling link counts, so that the error names it.
  const auto has = [&](std::string_view name) { return exists(symlink_status(folder / name)); };
  if (has(kWeightsFile)) {
    Shards shards;
    AddShard(folder / kWeightsFile, shards);
    return shards;
  }
  if (has(kShardIndexFile)) return OpenIndexedShards(folder / kShardIndexFile);
  INFINI_CHECK(
      !has(kPickleFile) && !has(kPickleIndexFile),
      "{} holds its weights only as a PyTorch pickle, which is not read; convert them to safetensors "
      "with Transformers' from_pretrained and save_pretrained",
      folder.string());
  Fail("{} has neither {} nor {}; for fresh weights, name its config.json as the model", folder.string(),
       kWeightsFile, kShardIndexFile);
}

// Masks and frequencies that older versions of Transformers saved beside the weights.
bool IsDerivedBuffer(std::string_view name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with("rotary_emb.inv_freq");
}

struct StoredTensor {
  HubTensor tensor;
  std::shared_ptr<const io::SafetensorsFile> file;
  std::string name;

  std::string_view bytes() const { return file->Bytes(file->Find(name, tensor.shape())); }
};

// Takes the tensor called `name` out of `unclaimed`.
StoredTensor Claim(const HubTensor& tensor, const std::string& name, Shards& unclaimed,
                   const fs::path& folder) {
  const auto node = unclaimed.extract(name);
  INFINI_CHECK(!node.empty(), "the weights in {} lack the tensor '{}', which config.json calls for",
               folder.string(), name);
  const DType dtype = node.mapped()->Find(name, tensor.shape()).dtype;
  INFINI_CHECK(IsFloating(dtype), "{}: the tensor '{}' holds {}; quantized weights are not supported",
               node.mapped()->path().string(), name, dtype);
  return {tensor, node.mapped(), name};
}

}  // namespace

ModelSource::Loader OpenHubWeights(const fs::path& folder, const TransformerConfig& config) {
  Shards unclaimed = OpenShards(folder);
  const std::string_view prefix = BodyPrefix(config);
  const bool prefixed =
      std::ranges::any_of(unclaimed, [&](const auto& x) { return x.first.starts_with(prefix); });
  // Of a tied pair, a file may hold the embedding, the head, or both.
  const std::string head = HubTensor{HubLayers(config).back(), "weight"}.name();
  const auto has_tied_head = [&] { return config.tied_head && unclaimed.contains(head); };

  std::vector<StoredTensor> stored;
  for (const HubTensor& tensor : HubTensors(config)) {
    std::string name =
        tensor.name().substr(prefixed || tensor.layer.kind == LayerKind::kHead ? 0 : prefix.size());
    if (stored.empty() && !unclaimed.contains(name) && has_tied_head()) name = head;
    stored.push_back(Claim(tensor, name, unclaimed, folder));
  }
  if (has_tied_head()) {
    INFINI_CHECK(
        Claim(stored[0].tensor, head, unclaimed, folder).bytes() == stored[0].bytes(),
        "{}: '{}' differs from the embedding that config.json ties it to; set tie_word_embeddings to false",
        folder.string(), head);
  }
  for (const auto& [name, file] : unclaimed) {
    INFINI_CHECK(IsDerivedBuffer(name), "{} has the tensor '{}', for which config.json has no place",
                 file->path().string(), name);
  }
  int64_t bytes = 0;
  for (const StoredTensor& one : stored) bytes += std::ssize(one.bytes());
  return [stored = std::move(stored), bytes](const nn::PartDict& state) {
    ProgressMeter meter("loading", bytes);
    for (const StoredTensor& one : stored) {
      for (const nn::Piece& piece : one.tensor.PiecesIn(state))
        one.file->Read(one.name, nn::Box::Whole(one.tensor.shape()), piece);
      meter.Advance(std::ssize(one.bytes()));
    }
  };
}

}  // namespace infini_train::models
