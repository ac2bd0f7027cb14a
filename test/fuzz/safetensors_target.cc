// A lone safetensors file, or a Hugging Face folder with its config.json and shard index.

#include <array>

#include <fmt/ranges.h>

#include "infini_train/io/safetensors.h"
#include "infini_train/io/weights.h"
#include "infini_train/models/export.h"
#include "infini_train/models/hub_files.h"
#include "test/fuzz/folder.h"
#include "test/fuzz/models.h"

namespace infini_train::fuzz {
namespace {

// Deals a model folder's tensors into two shards.
void ShardWeights(const TempDir& folder) {
  std::array<nn::StateDict, 2> shards;
  std::vector<std::string> places;
  for (const auto& [name, tensor] : io::ReadSafetensors(folder / models::kWeightsFile)) {
    shards[places.size() % 2][name] = tensor;
    places.push_back(fmt::format(R"("{}":"{}.safetensors")", name, places.size() % 2));
  }
  std::filesystem::remove(folder / models::kWeightsFile);
  io::WriteSafetensors(folder / "0.safetensors", shards[0]);
  io::WriteSafetensors(folder / "1.safetensors", shards[1]);
  folder.Write(models::kShardIndexFile, fmt::format(R"({{"weight_map":{{{}}}}})", fmt::join(places, ",")));
}

std::vector<std::string> SafetensorsSeeds() {
  const TempDir lone;
  io::WriteSafetensors(lone / "lone.safetensors",
                       {{"empty", Zeros({0, 4})},
                        {"half", Ones({2, 1, 3}, DType::kBFloat16)},
                        {"mask", Ones({2}, DType::kBool)},
                        {"step", Ones({}, DType::kInt64)}},
                       {{"format", "pt"}});
  std::vector<std::string> seeds = {PackFolder(lone.path()),
                                    PackFile("lone.safetensors", io::ReadFile(lone / "lone.safetensors"))};
  for (const models::TransformerConfig& config : {LeastGpt2(), LeastLlama()}) {
    const TempDir folder;
    models::Transformer model(config);
    model.Initialize();
    models::ExportHuggingFace(model, FreshSource(config), folder.path());
    if (config.rope) ShardWeights(folder);
    seeds.push_back(PackFolder(folder.path()));
  }
  return seeds;
}

void UseSafetensors(std::string_view input) {
  const Unpacked folder(input);
  if (!exists(folder / "lone.safetensors")) return UseModel(models::FindModel(folder.path().string()));
  for (const auto& [name, tensor] : io::ReadSafetensors(folder / "lone.safetensors"))
    Require(std::ssize(tensor.ToVector<double>()) == tensor.numel());
}

}  // namespace

const Target kSafetensors = {"safetensors", SafetensorsSeeds, UseSafetensors};

}  // namespace infini_train::fuzz
