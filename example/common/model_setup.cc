#include "example/common/model_setup.h"

#include <filesystem>
#include <optional>
#include <set>
#include <sstream>

#include <glog/logging.h>

#include "example/common/flags.h"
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

// A loaded adapter brings its own settings. The flags may repeat them.
void CheckLoraFlagsMatch(const models::LoraSource& adapters, const models::TransformerConfig& config) {
  const nn::LoraOptions& options = adapters.options();
  INFINI_CHECK(FLAGS_lora_rank == 0 || FLAGS_lora_rank == options.rank,
               "--lora_rank is {}, but {} has rank {}", FLAGS_lora_rank, FLAGS_lora_load_path, options.rank);
  INFINI_CHECK(!IsGiven("lora_alpha") || FLAGS_lora_alpha == options.alpha,
               "--lora_alpha is {}, but {} has alpha {}", FLAGS_lora_alpha, FLAGS_lora_load_path,
               options.alpha);
  INFINI_CHECK(!IsGiven("lora_target_modules") || TargetedLayers(config) == adapters.layers(),
               "--lora_target_modules names other layers than {} adapts", FLAGS_lora_load_path);
}

std::optional<std::filesystem::path> ExportedTokenizer() {
  if (FLAGS_tokenizer.empty()) return std::nullopt;
  return FLAGS_tokenizer;
}

void CheckOutputs(const models::Transformer& model, const models::ModelSource& source) {
  if (!FLAGS_lora_save_path.empty()) models::CheckLoraSave(FLAGS_lora_save_path);
  if (!FLAGS_export_hf.empty())
    models::CheckHuggingFaceExport(model, source, FLAGS_export_hf, ExportedTokenizer());
  if (!FLAGS_export_llmc.empty()) models::CheckLlmcExport(model, source, FLAGS_export_llmc);

  std::set<std::filesystem::path> places;
  for (const std::string& path : {FLAGS_lora_save_path, FLAGS_export_hf, FLAGS_export_llmc}) {
    INFINI_CHECK(
        path.empty() || places.insert(weakly_canonical(std::filesystem::absolute(path)) / "").second,
        "--lora_save_path, --export_hf and --export_llmc each need a place of their own, not {} twice", path);
  }
}

}  // namespace

std::unique_ptr<models::Transformer> BuildModel(const models::ModelSource& source,
                                                const models::TransformerConfig& config, Device device,
                                                DType dtype) {
  auto model = std::make_unique<models::Transformer>(config);
  model->set_recomputation(models::ParseRecomputation(FLAGS_recompute));
  std::optional<models::LoraSource> adapters;
  if (!FLAGS_lora_load_path.empty()) {
    adapters.emplace(FLAGS_lora_load_path, config);
    CheckLoraFlagsMatch(*adapters, config);
    models::AdaptLayers(*model, adapters->layers(), adapters->options());
  } else if (FLAGS_lora_rank > 0) {
    models::AdaptLayers(*model, TargetedLayers(config), {FLAGS_lora_rank, FLAGS_lora_alpha});
  }
  nn::StoreFrozenMatricesAs(*model, dtype);
  CheckOutputs(*model, source);

  if (source.has_weights()) source.LoadInto(*model, device);
  model->Initialize(device, FLAGS_seed);  // Whatever the source did not fill.
  if (adapters) adapters->LoadInto(*model);
  return model;
}

std::string DescribeModel(const models::Transformer& model, const models::ModelSource& source) {
  const int64_t base = models::Transformer(model.config()).ParameterCount();
  std::string text = fmt::format("{}, {} parameters", source.description(), base);
  if (const int64_t adapters = model.ParameterCount() - base; adapters > 0) {
    text +=
        fmt::format(" frozen, {} in {}", adapters,
                    FLAGS_lora_load_path.empty() ? "new adapters" : "adapters from " + FLAGS_lora_load_path);
  }
  return text;
}

void WriteOutputs(const models::Transformer& model, const models::ModelSource& source) {
  if (!FLAGS_lora_save_path.empty()) {
    models::SaveLora(model, source, FLAGS_lora_save_path);
    LOG(INFO) << "saved the adapters in " << FLAGS_lora_save_path;
  }
  if (!FLAGS_export_hf.empty()) {
    models::ExportHuggingFace(model, source, FLAGS_export_hf, ExportedTokenizer());
    LOG(INFO) << "exported the model to " << FLAGS_export_hf;
  }
  if (!FLAGS_export_llmc.empty()) {
    models::ExportLlmc(model, source, FLAGS_export_llmc);
    LOG(INFO) << "exported the model to " << FLAGS_export_llmc;
  }
}

}  // namespace infini_train::example
