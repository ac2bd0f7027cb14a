#include "infini_train/train/run_record.h"

#include <algorithm>
#include <filesystem>

#include "infini_train/models/lora.h"

namespace infini_train::train {

std::optional<LoraRecord> RecordLora(const models::Transformer& model, const models::ModelSource& base,
                                     uint64_t seed) {
  LoraRecord record{.base_seed = seed};
  for (const models::HubLayer& layer : models::AdaptableLayers(model.config())) {
    const nn::LoraAdapters* adapters = nn::AdaptersOf(model.Descendant(layer.module));
    if (adapters == nullptr || std::ranges::count(adapters->update().ranges, layer.rows()) == 0) continue;
    record.options = adapters->options();
    record.layers.push_back(layer.name);
  }
  if (record.layers.empty()) return std::nullopt;
  // A folder's name is absolute already, or else a name in the cache. An llm.c file's is as it was given.
  if (base.has_weights())
    record.base = base.folder() ? base.name() : std::filesystem::absolute(base.name()).string();
  return record;
}

}  // namespace infini_train::train
