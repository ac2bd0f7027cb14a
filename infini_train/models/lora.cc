#include "infini_train/models/lora.h"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/ranges.h>

namespace infini_train::models {
namespace {

bool IsTarget(const HubLayer& layer, std::string_view target) {
  if (target == "all-linear") return layer.kind == LayerKind::kLinear;
  return NameEndsIn(layer.name, target) || NameEndsIn(layer.llmc_name, target);
}

}  // namespace

std::vector<HubLayer> AdaptableLayers(const TransformerConfig& config) {
  std::vector<HubLayer> layers = HubLayers(config);
  std::erase_if(layers,
                [](const HubLayer& x) { return x.kind != LayerKind::kLinear && x.kind != LayerKind::kHead; });
  return layers;
}

std::vector<HubLayer> SelectLayers(const TransformerConfig& config, const std::vector<std::string>& targets) {
  if (targets.empty()) return SelectLayers(config, {"all-linear"});
  std::vector<HubLayer> layers = AdaptableLayers(config);
  for (const std::string& target : targets) {
    if (std::ranges::any_of(layers, [&](const HubLayer& layer) { return IsTarget(layer, target); })) continue;
    // One list serves every family, though GPT-2's MLP has no gate.
    if (target == "c_fc2" && std::ranges::count(targets, "c_fc") > 0) continue;
    std::set<std::string_view> names;
    for (const HubLayer& layer : layers) names.insert(layer.short_name());
    Fail("the LoRA target '{}' matches no linear layer; this model has {}", target, fmt::join(names, ", "));
  }
  std::erase_if(layers, [&](const HubLayer& layer) {
    return std::ranges::none_of(targets, [&](const std::string& target) { return IsTarget(layer, target); });
  });
  return layers;
}

void AdaptLayers(nn::Module& model, const std::vector<HubLayer>& layers, const nn::LoraOptions& options) {
  for (const auto& [name, layer] : model.Descendants()) {
    INFINI_CHECK(nn::AdaptersOf(*layer) == nullptr, "the model has adapters already");
  }
  const std::vector<nn::Parameter> base = model.Parameters();
  std::map<std::string, std::vector<RowRange>> ranges;
  for (const HubLayer& layer : layers) ranges[layer.module].push_back(layer.rows());
  for (const auto& [module, rows] : ranges) nn::AddLora(model, module, options, rows);
  for (const nn::Parameter& parameter : base) parameter.value.set_requires_grad(false);
}

}  // namespace infini_train::models
