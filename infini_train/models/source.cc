#include "infini_train/models/source.h"

#include <algorithm>
#include <cstdlib>

#include <fmt/ranges.h>

#include "infini_train/io/file.h"
#include "infini_train/models/hub_files.h"
#include "infini_train/models/hub_weights.h"
#include "infini_train/models/transformer.h"
#include "infini_train/ops/create.h"

namespace infini_train::models {
namespace {

namespace fs = std::filesystem;

fs::path HubCache() {
  for (const auto& [variable, below] : {std::pair{"HF_HUB_CACHE", ""},
                                        {"HF_HOME", "hub"},
                                        {"XDG_CACHE_HOME", "huggingface/hub"},
                                        {"HOME", ".cache/huggingface/hub"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return fs::path(value) / below;
  }
  Fail("cannot find the Hugging Face cache: set HF_HOME");
}

bool IsHubName(std::string_view name) {
  return std::ranges::count(name, '/') == 1 && !name.starts_with('/') && !name.starts_with('.') &&
         !name.ends_with('/') && !name.ends_with(".json");
}

// The snapshot of a repository's main branch.
fs::path FindInHubCache(std::string_view name) {
  const fs::path cache = HubCache();
  const size_t slash = name.find('/');
  const fs::path repository =
      cache / fmt::format("models--{}--{}", name.substr(0, slash), name.substr(slash + 1));
  if (exists(repository / "refs/main")) {
    const std::string commit = io::ReadFile(repository / "refs/main");
    fs::path folder = repository / "snapshots" / commit.substr(0, commit.find_first_of("\r\n"));
    // A snapshot has only the files that someone asked for, which may be just the tokenizer's.
    const auto has = [&](std::string_view file) { return exists(folder / file); };
    if (has(kConfigFile) && (has(kWeightsFile) || has(kShardIndexFile) || has(kPickleFile))) return folder;
  }
  Fail(
      "the model '{0}' is no folder, and is not in the Hugging Face cache {1}; download it with: "
      "hf download {0} --include '*.json' --include '*.jinja' --include 'model*.safetensors'",
      name, cache.string());
}

ModelSource OpenHubFolder(const fs::path& folder, std::string name) {
  INFINI_CHECK(exists(folder / kConfigFile) || !exists(folder / kAdapterConfigFile),
               "{} holds a LoRA adapter, not a model; load it onto its base model", folder.string());
  ModelSettings settings = ReadSettings(folder / kConfigFile);
  ModelSource::Loader loader = OpenHubWeights(folder, settings.config);
  std::string description = fmt::format("{} weights loaded from {}", settings.config.family, folder.string());
  return {std::move(settings), std::move(name), std::move(description), folder, std::move(loader)};
}

ModelSource OpenLoneConfig(const fs::path& path) {
  INFINI_CHECK(
      path.extension() != ".safetensors" && path.extension() != ".bin" && path.extension() != ".gguf",
      "{} is no config.json; name a model's Hugging Face folder, or open llm.c weights as such",
      path.string());
  ModelSettings settings = ReadSettings(path);
  std::string description =
      fmt::format("{} with fresh weights, sized by {}", settings.config.family, path.string());
  return {std::move(settings), path, std::move(description), absolute(path).parent_path()};
}

}  // namespace

ModelSource::ModelSource(ModelSettings settings, std::string name, std::string description,
                         std::optional<fs::path> folder, Loader loader)
    : settings_(std::move(settings)),
      name_(std::move(name)),
      description_(std::move(description)),
      folder_(std::move(folder)),
      loader_(std::move(loader)) {}

void ModelSource::LoadInto(const nn::Module& model, Device device) const {
  INFINI_CHECK(has_weights(), "the model {} has no weights to load", name_);
  const nn::StateDict shapes = Transformer(config()).State();
  nn::PartDict state;
  for (const nn::Parameter& parameter : model.Parameters()) {
    const auto& [name, value, shape, init, hidden_rows, shard] = parameter;
    if (!shapes.contains(name) || shapes.at(name).shape() != (shard ? shard->whole : shape)) continue;
    if (value.device() == Device::Meta()) value.SetData(Zeros(value.shape(), value.dtype(), device));
    state.emplace(name, parameter.PartOf(value));
  }
  for (const auto& [name, like] : shapes) {
    INFINI_CHECK(state.contains(name), "cannot load {} into a model that has no '{}' of shape {}", name_,
                 name, like.shape());
  }
  loader_(state);
}

void ModelSource::Read(const std::string& name, const Tensor& to) const {
  const nn::StateDict shapes = Transformer(config()).State();
  INFINI_CHECK(has_weights() && shapes.contains(name) && shapes.at(name).shape() == to.shape(),
               "the model {} has no weight '{}' of shape {}", name_, name, to.shape());
  loader_({{name, nn::Part(to)}});
}

ModelSource FindModel(std::string_view name, std::string_view tiny_family) try {
  const fs::path path = name;
  if (const std::optional<TransformerConfig> preset = FindPreset(name, tiny_family)) {
    INFINI_CHECK(
        !exists(path / kConfigFile),
        "'{0}' is both a preset with fresh weights and a folder; write ./{0} for the folder, or move "
        "it for the preset",
        name);
    return {WithUsualTokens(*preset), path, fmt::format("the preset {} with fresh weights", name)};
  }
  if (is_directory(path)) return OpenHubFolder(path, absolute(path));
  if (exists(path)) return OpenLoneConfig(path);
  INFINI_CHECK(IsHubName(name), "the model '{}' is no file, folder or owner/name, nor one of the presets {}",
               name, fmt::join(PresetNames(), ", "));
  return OpenHubFolder(FindInHubCache(name), path);
} catch (const fs::filesystem_error& error) {
  Fail("cannot read {}: {}", error.path1().string(), error.code().message());
}

}  // namespace infini_train::models
