#include "example/common/model_setup.h"

#include <filesystem>
#include <optional>
#include <set>
#include <sstream>

#include <glog/logging.h>

#include "example/common/flags.h"
#include "example/common/inference.h"
#include "infini_train/models/export.h"
#include "infini_train/models/lora.h"
#include "infini_train/models/peft.h"

namespace infini_train::example {
namespace {

std::vector<models::HubLayer> TargetedLayers(const models::TransformerConfig& config) {
  std::vector<std::string> targets;
  std::istringstream list(FLAGS_lora_target_modules);
  for (std::string target; std::getline(list >> std::ws, target, ',');) targets.push_back(target);
  return models::SelectLayers(config, targets);
}

struct Adapters {
  nn::LoraOptions options;
  std::vector<models::HubLayer> layers;
};

// Loaded adapters bring their own settings. The flags may repeat them.
void CheckLoraFlagsMatch(const Adapters& loaded, const std::string& name,
                         const models::TransformerConfig& config) {
  INFINI_CHECK(FLAGS_lora_rank == 0 || FLAGS_lora_rank == loaded.options.rank,
               "--lora_rank is {}, but {} has rank {}", FLAGS_lora_rank, name, loaded.options.rank);
  INFINI_CHECK(!IsGiven("lora_alpha") || FLAGS_lora_alpha == loaded.options.alpha,
               "--lora_alpha is {}, but {} has alpha {}", FLAGS_lora_alpha, name, loaded.options.alpha);
  INFINI_CHECK(!IsGiven("lora_target_modules") || TargetedLayers(config) == loaded.layers,
               "--lora_target_modules names other layers than {} adapts", name);
}

// Where the adapters' values come from; empty for new ones.
std::string AdaptersName(const Origin& origin) {
  return origin.lora() ? origin.checkpoint->folder().string() : FLAGS_lora_load_path;
}

std::optional<Adapters> ChooseAdapters(const Origin& origin, const std::optional<models::LoraSource>& peft,
                                       const models::TransformerConfig& config) {
  if (!origin.lora() && !peft) {
    if (FLAGS_lora_rank == 0) return std::nullopt;
    return Adapters{{FLAGS_lora_rank, FLAGS_lora_alpha}, TargetedLayers(config)};
  }
  Adapters loaded =
      peft ? Adapters{peft->options(), peft->layers()}
           : Adapters{origin.lora()->options, models::SelectLayers(config, origin.lora()->layers)};
  CheckLoraFlagsMatch(loaded, AdaptersName(origin), config);
  return loaded;
}

void CheckOutputs(const models::Transformer& model, const Origin& origin) {
  if (!FLAGS_lora_save_path.empty()) models::CheckLoraSave(FLAGS_lora_save_path);
  if (!FLAGS_export_hf.empty())
    models::CheckHuggingFaceExport(model, origin.source, FLAGS_export_hf, origin.TokenizerPlace());
  if (!FLAGS_export_llmc.empty()) models::CheckLlmcExport(model, origin.source, FLAGS_export_llmc);

  std::set<std::filesystem::path> places;
  for (const std::string& path : {FLAGS_lora_save_path, FLAGS_export_hf, FLAGS_export_llmc}) {
    INFINI_CHECK(
        path.empty() || places.insert(weakly_canonical(std::filesystem::absolute(path)) / "").second,
        "--lora_save_path, --export_hf and --export_llmc each need a place of their own, not {} twice", path);
  }
}

}  // namespace

std::unique_ptr<models::Transformer> BuildModel(const Origin& origin, const models::TransformerConfig& config,
                                                Device device, DType dtype) {
  auto model = std::make_unique<models::Transformer>(config);
  model->set_recomputation(models::ParseRecomputation(FLAGS_recompute));
  std::optional<models::LoraSource> peft;
  if (!FLAGS_lora_load_path.empty() && !origin.lora()) peft.emplace(FLAGS_lora_load_path, config);
  if (const std::optional<Adapters> adapters = ChooseAdapters(origin, peft, config))
    models::AdaptLayers(*model, adapters->layers, adapters->options);
  nn::StoreFrozenMatricesAs(*model, dtype);
  StoreForInference(*model, dtype);
  CheckOutputs(*model, origin);

  if (origin.source.has_weights()) origin.source.LoadInto(*model, device);
  model->Initialize(device, origin.WeightSeed());  // Whatever the source did not fill.
  if (peft) peft->LoadInto(*model);
  if (origin.lora()) origin.checkpoint->LoadInto(*model);
  return model;
}

std::string DescribeModel(const models::Transformer& model, const Origin& origin) {
  const int64_t base = models::Transformer(model.config()).ParameterCount();
  std::string text = fmt::format("{}, {} parameters", origin.source.description(), base);
  if (const int64_t adapters = model.ParameterCount() - base; adapters > 0) {
    const std::string name = AdaptersName(origin);
    text +=
        fmt::format(" frozen, {} in {}", adapters, name.empty() ? "new adapters" : "adapters from " + name);
  }
  return text;
}

void WriteOutputs(const models::Transformer& model, const Origin& origin) {
  if (!FLAGS_lora_save_path.empty()) {
    models::SaveLora(model, origin.source, FLAGS_lora_save_path);
    LOG(INFO) << "saved the adapters in " << FLAGS_lora_save_path;
  }
  if (!FLAGS_export_hf.empty()) {
    models::ExportHuggingFace(model, origin.source, FLAGS_export_hf, origin.TokenizerPlace());
    LOG(INFO) << "exported the model to " << FLAGS_export_hf;
  }
  if (!FLAGS_export_llmc.empty()) {
    models::ExportLlmc(model, origin.source, FLAGS_export_llmc);
    LOG(INFO) << "exported the model to " << FLAGS_export_llmc;
  }
}

}  // namespace infini_train::example
