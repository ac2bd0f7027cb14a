#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "infini_train/models/config_json.h"
#include "infini_train/nn/module.h"

namespace infini_train::models {

// Where a model comes from. Its files are checked when it is made, before anything large is allocated.
//
//   const ModelSource source = FindModel("openai-community/gpt2");
//   Transformer model(source.config());
//   source.LoadInto(model, device);
class ModelSource {
 public:
  // Fills the given parts of a Transformer's state, and reads no other values.
  using Loader = std::function<void(const nn::PartDict&)>;

  // `name` is what the user calls the model. Without a loader, there are no weights.
  ModelSource(ModelSettings settings, std::string name, std::string description,
              std::optional<std::filesystem::path> folder = {}, Loader loader = {});

  const ModelSettings& settings() const { return settings_; }
  const TransformerConfig& config() const { return settings_.config; }
  // The tokens that end generation; none if the source does not say.
  const std::vector<int64_t>& eos_ids() const { return settings_.eos_ids; }

  const std::string& name() const { return name_; }
  // For the log: where the model is from, whether its weights are fresh or loaded, and what was assumed.
  const std::string& description() const { return description_; }
  // The Hugging Face folder, where the tokenizer's files may be too.
  const std::optional<std::filesystem::path>& folder() const { return folder_; }

  bool has_weights() const { return loader_ != nullptr; }
  // Streams the weights into a model of this configuration, in any dtype. A weight that is still only a shape
  // is allocated on `device`. Parameters that the source does not have, such as adapters, stay as they are.
  void LoadInto(const nn::Module& model, Device device = {}) const;
  // Streams in one parameter, by its name in the model.
  void Read(const std::string& name, const Tensor& to) const;

 private:
  ModelSettings settings_;
  std::string name_;
  std::string description_;
  std::optional<std::filesystem::path> folder_;
  Loader loader_;
};

// A preset or a lone config.json, which have no weights; a Hugging Face folder; or owner/name in the local
// Hugging Face cache. `tiny_family` is FindPreset's.
ModelSource FindModel(std::string_view name, std::string_view tiny_family = "gpt2");

// A GPT-2 or LLaMA 3 file of llm.c.
ModelSource OpenLlmcModel(const std::filesystem::path& path);

}  // namespace infini_train::models
