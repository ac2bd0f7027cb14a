#include "example/common/hidden_matrices.h"

#include <algorithm>
#include <map>
#include <string>

#include "infini_train/models/lora.h"
#include "infini_train/nn/lora.h"

namespace infini_train::example {

std::vector<nn::Parameter> ParametersByHubLayer(const models::Transformer& model) {
  std::vector<models::HubLayer> layers = models::AdaptableLayers(model.config());
  std::ranges::sort(layers, {}, &models::HubLayer::first_row);
  std::map<std::string, std::vector<int64_t>> hidden_rows;  // The head and its adapters get none.
  for (const models::HubLayer& layer : layers) {
    if (layer.kind == models::LayerKind::kHead) continue;
    hidden_rows[layer.module + ".weight"].push_back(layer.shape[0]);
    const nn::LoraAdapters* adapters = nn::AdaptersOf(model.Descendant(layer.module));
    if (adapters == nullptr || layer.first_row > 0) continue;  // Once for each packed layer.
    for (const RowRange& range : adapters->update().ranges) {
      hidden_rows[layer.module + ".lora.a"].push_back(adapters->options().rank);
      hidden_rows[layer.module + ".lora.b"].push_back(range.count);
    }
  }
  std::vector<nn::Parameter> parameters = model.Parameters();
  for (nn::Parameter& parameter : parameters) parameter.hidden_rows = hidden_rows[parameter.name];
  return parameters;
}

}  // namespace infini_train::example
