#include "infini_train/models/peft.h"

#include <algorithm>
#include <set>

#include "infini_train/models/hub_files.h"
#include "infini_train/models/json_settings.h"
#include "infini_train/models/lora.h"
#include "infini_train/models/output_files.h"
#include "infini_train/ops/ops.h"

namespace infini_train::models {
namespace {

namespace fs = std::filesystem;

std::string PeftName(const HubLayer& layer, std::string_view part) {
  return fmt::format("base_model.model.{}.{}.weight", layer.name, part);
}

// Views of the model's adapters, and what else describes them in a PEFT folder.
struct PeftView {
  nn::StateDict factors;
  std::set<std::string> layers;
  nn::LoraOptions options;
};

PeftView ViewAsPeft(const Transformer& model) {
  PeftView view;
  const std::vector<HubLayer> layers = AdaptableLayers(model.config());
  for (const auto& [name, module] : model.Descendants()) {
    const nn::LoraAdapters* adapters = nn::AdaptersOf(*module);
    if (adapters == nullptr) continue;
    INFINI_CHECK(view.layers.empty() || view.options == adapters->options(),
                 "cannot save adapters that differ in rank or alpha");
    view.options = adapters->options();
    const LowRankUpdate& update = adapters->update();
    for (size_t i = 0; i < update.ranges.size(); ++i) {
      const auto layer = std::ranges::find_if(
          layers, [&](const HubLayer& x) { return x.module == name && x.rows() == update.ranges[i]; });
      INFINI_CHECK(layer != layers.end() && view.layers.insert(layer->name).second,
                   "cannot save the adapters of '{}': their rows are not Hugging Face's layers", name);
      view.factors[PeftName(*layer, "lora_A")] = update.PartOfA(update.a, i);
      view.factors[PeftName(*layer, "lora_B")] = update.PartOfB(update.b, i);
    }
  }
  INFINI_CHECK(!view.layers.empty(), "the model has no adapters");
  return view;
}

// Short names where they select the same layers, as tools that serve adapters expect.
std::set<std::string> PeftTargets(const TransformerConfig& config, const std::set<std::string>& adapted) {
  std::set<std::string> with;
  std::set<std::string> without;
  for (const HubLayer& layer : AdaptableLayers(config)) {
    (adapted.contains(layer.name) ? with : without).emplace(layer.short_name());
  }
  const bool ambiguous = std::ranges::any_of(with, [&](const auto& name) { return without.contains(name); });
  return ambiguous ? adapted : with;
}

// PEFT keeps gaining variants, each off by default, so any setting that is on and not known is refused.
nn::LoraOptions ParsePeftOptions(const JsonSettings& file) {
  // clang-format off
  static const std::set<std::string> known = {
      "auto_mapping", "base_model_name_or_path", "bias", "eva_config", "exclude_modules", "fan_in_fan_out",
      "inference_mode", "init_lora_weights", "layers_pattern", "layers_to_transform", "lora_alpha",
      "lora_dropout", "megatron_core", "peft_type", "peft_version", "qalora_group_size", "r", "revision",
      "runtime_config", "target_modules", "task_type", "use_rslora"};
  // clang-format on
  file.RefuseIf(file.Get<std::string>("peft_type") != "LORA", "peft_type");
  for (const auto& [key, value] : file.object().items())
    file.RefuseIf(file.IsOn(key) && !known.contains(key), key);
  file.RefuseIf(file.Find<std::string>("bias").value_or("none") != "none", "bias");
  // The other ways to start, such as PiSSA, change the base weights too.
  const nlohmann::json& start = file["init_lora_weights"];
  file.RefuseIf(start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal",
                "init_lora_weights");

  const nn::LoraOptions options = {file.Find<int64_t>("r").value_or(8),
                                   file.Find<double>("lora_alpha").value_or(8),
                                   file.Find<bool>("use_rslora").value_or(false)};
  file.Expect(options.rank > 0, "r", "positive");
  file.Expect(options.alpha > 0, "lora_alpha", "positive");
  return options;
}

// The layers that the file has factors for. A plain list of targets must name the same ones.
std::vector<HubLayer> StoredLayers(const io::SafetensorsFile& weights, const JsonSettings& file,
                                   const TransformerConfig& config, int64_t rank) {
  const nlohmann::json& targets = file["target_modules"];
  const bool plain_list =
      targets.is_array() && !file.IsOn("layers_to_transform") && !file.IsOn("exclude_modules");
  std::vector<HubLayer> layers;
  std::set<std::string> expected;
  for (const HubLayer& layer : AdaptableLayers(config)) {
    const auto names_it = [&](const nlohmann::json& x) {
      return x.is_string() && NameEndsIn(layer.name, x.get<std::string>());
    };
    const bool adapted = plain_list ? std::any_of(targets.begin(), targets.end(), names_it)
                                    : weights.entries().contains(PeftName(layer, "lora_A"));
    if (!adapted) continue;
    layers.push_back(layer);
    expected.insert({PeftName(layer, "lora_A"), PeftName(layer, "lora_B")});
    if (layer.kind == LayerKind::kHead) expected.insert(PeftName(layer, "base_layer"));
  }
  for (const auto& [name, entry] : weights.entries()) {
    INFINI_CHECK(expected.contains(name),
                 "{}: the tensor '{}' matches no targeted linear layer of this {} model",
                 weights.path().string(), name, config.family);
  }
  INFINI_CHECK(!layers.empty(), "{} holds no adapters", weights.path().string());
  for (const HubLayer& layer : layers) {
    weights.Find(PeftName(layer, "lora_A"), {rank, layer.shape[1]});
    weights.Find(PeftName(layer, "lora_B"), {layer.shape[0], rank});
  }
  return layers;
}

// With an adapter on the head, PEFT also saves the head itself, and loads it over the model's.
void CheckStoredHead(const io::SafetensorsFile& weights, const Transformer& model) {
  const std::string name = PeftName(HubLayers(model.config()).back(), "base_layer");
  if (!weights.entries().contains(name)) return;
  const NoGrad no_grad;
  const Tensor ours = model.Descendant("head").State().at("weight");
  const Tensor theirs = Tensor::Empty(ours.shape(), DType::kFloat32, ours.device());
  weights.Read(name, theirs);
  const auto square_norm = [](const Tensor& x) { return Sum(x * x).Item(); };
  constexpr double kRounding = 1.0 / 128;  // Either may have been through bfloat16.
  INFINI_CHECK(square_norm(theirs - ours) <= kRounding * kRounding * square_norm(theirs),
               "{}: '{}' is not this model's head, so the adapter is for another model",
               weights.path().string(), name);
}

OutputFiles PlanPeftFolder(const fs::path& folder) {
  return {.folder = folder,
          .record = ".infini_train_adapter",
          .names = {kAdapterWeightsFile, kAdapterConfigFile},
          .rivals = {kAdapterPickleFile, kConfigFile}};
}

fs::path FindAdapterWeights(const fs::path& folder) {
  INFINI_CHECK(exists(folder / kAdapterWeightsFile) || !exists(folder / kAdapterPickleFile),
               "{} holds its adapters only as a PyTorch pickle, which is not read; save them again with "
               "PEFT, as safetensors",
               folder.string());
  return folder / kAdapterWeightsFile;
}

}  // namespace

LoraSource::LoraSource(const fs::path& folder, const TransformerConfig& config)
    : weights_(FindAdapterWeights(folder)) {
  const JsonSettings file(io::ReadJson(folder / kAdapterConfigFile), folder / kAdapterConfigFile);
  options_ = ParsePeftOptions(file);
  layers_ = StoredLayers(weights_, file, config, options_.rank);
}

void LoraSource::LoadInto(const Transformer& model) const {
  const PeftView view = ViewAsPeft(model);
  INFINI_CHECK(view.options == options_ && view.layers.size() == layers_.size(),
               "the model's adapters differ from those of {} in rank, alpha or number",
               weights_.path().string());
  CheckStoredHead(weights_, model);
  for (const auto& [name, factor] : view.factors) weights_.Read(name, factor);
}

void CheckLoraSave(const fs::path& folder) { PlanPeftFolder(folder).Check(); }

void SaveLora(const Transformer& model, const ModelSource& source, const fs::path& folder) {
  const PeftView view = ViewAsPeft(model);
  // PEFT would take a preset's name for that of a pretrained model.
  const bool loadable = source.has_weights() && source.folder();
  const nlohmann::json config = {
      {"peft_type", "LORA"},
      {"task_type", "CAUSAL_LM"},
      {"base_model_name_or_path", loadable ? nlohmann::json(source.name()) : nlohmann::json()},
      {"r", view.options.rank},
      {"lora_alpha", view.options.alpha},
      {"use_rslora", view.options.rank_stabilized},
      {"target_modules", PeftTargets(model.config(), view.layers)},
      {"fan_in_fan_out", AdaptableLayers(model.config())[0].transposed},
      {"lora_dropout", 0.0},
      {"bias", "none"},
      {"inference_mode", true}};
  PlanPeftFolder(folder).Write([&](const fs::path& staging) {
    io::WriteSafetensors(staging / kAdapterWeightsFile, view.factors, {{"format", "pt"}});
    io::WriteFile(staging / kAdapterConfigFile,
                  config.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
  });
}

}  // namespace infini_train::models
