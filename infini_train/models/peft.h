#pragma once

#include <filesystem>
#include <vector>

#include "infini_train/io/safetensors.h"
#include "infini_train/models/names.h"
#include "infini_train/models/source.h"
#include "infini_train/models/transformer.h"
#include "infini_train/nn/lora.h"

// PEFT's adapter folders, both ways.
namespace infini_train::models {

// A folder of adapters, checked against a model's configuration when it is opened.
//
//   AdaptLayers(model, adapters.layers(), adapters.options());
//   source.LoadInto(model, device);
//   model.Allocate(device);
//   adapters.LoadInto(model);
class LoraSource {
 public:
  LoraSource(const std::filesystem::path& folder, const TransformerConfig& config);

  const nn::LoraOptions& options() const { return options_; }
  const std::vector<HubLayer>& layers() const { return layers_; }

  // Fills the adapters of a model that has its base weights. They must be the folder's in all but value.
  void LoadInto(const Transformer& model) const;

 private:
  io::SafetensorsFile weights_;
  nn::LoraOptions options_;
  std::vector<HubLayer> layers_;
};

// Under the rules of models/export.h.
void SaveLora(const Transformer& model, const ModelSource& source, const std::filesystem::path& folder);
void CheckLoraSave(const std::filesystem::path& folder);

}  // namespace infini_train::models
