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
#include "infini_train/ops/copy.h"
#include "infini_train/ops/create.h"
#include "infini_train/parallel/agreement.h"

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

void WriteWhole(const models::Transformer& model, const Origin& origin) {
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

}  // namespace

RunModel::RunModel(const Origin& origin, const models::TransformerConfig& config,
                   const parallel::Layout& layout, const comm::ProcessGroup& world, DType dtype)
    : origin_(origin), world_(world), whole_(config) {
  whole_.set_recomputation(models::ParseRecomputation(FLAGS_recompute));
  std::optional<models::LoraSource> peft;
  if (!FLAGS_lora_load_path.empty() && !origin.lora()) peft.emplace(FLAGS_lora_load_path, config);
  if (const std::optional<Adapters> adapters = ChooseAdapters(origin, peft, config))
    models::AdaptLayers(whole_, adapters->layers, adapters->options);
  nn::StoreFrozenMatricesAs(whole_, dtype);
  StoreForInference(whole_, dtype);
  parallel::OnFirstRank(world, [&] { CheckOutputs(whole_, origin); });
  if (world.size() > 1) part_ = std::make_unique<parallel::Model>(whole_, world, layout, dtype);

  if (origin.source.has_weights()) origin.source.LoadInto(own(), world.device());
  own().Initialize(world.device(), origin.WeightSeed());  // Whatever the source did not fill.
  if (peft) LoadAdapters(*peft);
  if (origin.lora()) parallel::Together(world, [&] { origin.checkpoint->LoadInto(own()); });
}

// Adapters are small, so each rank reads them whole. One for the head comes with a copy of it, to compare.
void RunModel::LoadAdapters(const models::LoraSource& peft) const {
  if (!part_) return peft.LoadInto(whole_);
  const nn::Module& head = whole_.Descendant("head");
  std::vector<nn::Parameter> needed = whole_.Parameters();
  std::erase_if(needed, [&](const nn::Parameter& x) {
    const bool is_compared = nn::AdaptersOf(head) != nullptr && x.value.IsSame(head.Parameters()[0].value);
    return !is_compared && !nn::AdaptedLayerOf(x.name);
  });
  for (const nn::Parameter& parameter : needed) Collect(parameter, true);
  peft.LoadInto(whole_);
  const nn::PartDict parts = part_->Parts();
  for (const nn::Parameter& parameter : needed) {
    for (const nn::Piece& piece : parts.at(parameter.name).pieces)
      piece.CopyFrom(parameter.PartOf(parameter.value).pieces[0]);
    parameter.MoveTo(parameter.value.dtype(), Device::Meta());
  }
}

void RunModel::Collect(const nn::Parameter& parameter, bool keep) const {
  const Tensor values = part_->Gather(parameter.name);
  if (!keep) return;
  parameter.value.SetData(Zeros(parameter.value.shape(), values.dtype()));
  CopyInto(parameter.Unpadded(parameter.value), values);
}

std::unique_ptr<optim::Optimizer> RunModel::MakeOptimizer(const optim::OptimizerOptions& options) {
  return part_ ? part_->MakeOptimizer(FLAGS_optimizer, options)
               : optim::MakeOptimizer(FLAGS_optimizer, whole_.Parameters(), options);
}

std::string RunModel::Describe() const {
  const int64_t base = models::Transformer(whole_.config()).ParameterCount();
  std::string text = fmt::format("{}, {} parameters", origin_.source.description(), base);
  if (const int64_t adapters = whole_.ParameterCount() - base; adapters > 0) {
    const std::string name = AdaptersName(origin_);
    text +=
        fmt::format(" frozen, {} in {}", adapters, name.empty() ? "new adapters" : "adapters from " + name);
  }
  return text;
}

void RunModel::WriteOutputs() const {
  const bool exports = !(FLAGS_export_hf + FLAGS_export_llmc).empty();
  for (const nn::Parameter& parameter : whole_.Parameters()) {
    const bool is_written = exports || (!FLAGS_lora_save_path.empty() && nn::AdaptedLayerOf(parameter.name));
    if (part_ && is_written) Collect(parameter, world_.rank() == 0);
  }
  parallel::OnFirstRank(world_, [&] { WriteWhole(whole_, origin_); });
}

}  // namespace infini_train::example
