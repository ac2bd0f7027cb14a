#include "infini_train/models/export.h"

#include <map>

#include "infini_train/core/progress.h"
#include "infini_train/io/safetensors.h"
#include "infini_train/io/tensor_bytes.h"
#include "infini_train/models/companion_files.h"
#include "infini_train/models/hub_files.h"
#include "infini_train/models/llmc.h"
#include "infini_train/models/names.h"
#include "infini_train/models/output_files.h"
#include "infini_train/nn/lora.h"
#include "infini_train/ops/ops.h"

namespace infini_train::models {
namespace {

namespace fs = std::filesystem;

// An adapter on a tied head makes it differ from the embedding.
TransformerConfig ExportedConfig(const Transformer& model) {
  TransformerConfig config = model.config();
  config.tied_head &= nn::AdaptersOf(model.Descendant("head")) == nullptr;
  return config;
}

// The source's values for a parameter, if `held` is just those, rounded.
Tensor Unrounded(const Tensor& held, const ModelSource& source, const std::string& name) {
  if (!IsHalf(held.dtype()) || !source.has_weights()) return held;
  const Tensor original = Tensor::Empty(held.shape(), DType::kFloat32, held.device());
  source.Read(name, original);
  const Tensor change = To(To(original, held.dtype()) - held, DType::kFloat32);
  return Sum(change * change).Item() == 0 ? original : held;
}

Tensor ExportedValues(const Transformer& model, const ModelSource& source, const HubTensor& tensor) {
  const nn::Module& layer = model.Descendant(tensor.layer.module);
  const bool was_tied = tensor.layer.kind == LayerKind::kHead && source.config().tied_head;
  const Tensor value = Unrounded(layer.State().at(tensor.parameter), source,
                                 (was_tied ? HubTensors(source.config())[0] : tensor).our_name());
  const nn::LoraAdapters* adapters = tensor.parameter == "weight" ? nn::AdaptersOf(layer) : nullptr;
  return tensor.ViewOf(adapters != nullptr ? adapters->MergedWith(value) : value);
}

int64_t ExportedBytes(const Transformer& model) {
  return Transformer(ExportedConfig(model)).ParameterCount() * SizeOf(DType::kFloat32);
}

std::string ExportedConfigText(const Transformer& model, const ModelSource& source) {
  ModelSettings settings = source.settings();
  settings.config = ExportedConfig(model);
  return SettingsToJson(settings);
}

// Adapters and checkpoints need the model that they started from.
void CheckNotSource(const ModelSource& source, const fs::path& path) {
  std::error_code absent;
  INFINI_CHECK(!source.has_weights() || !equivalent(source.folder().value_or(source.name()), path, absent),
               "will not export to {}, which the model was loaded from; choose another place", path.string());
}

OutputFiles PlanHubExport(const Transformer& model, const ModelSource& source, const fs::path& folder,
                          const std::map<std::string, fs::path>& companions) {
  CheckNotSource(source, folder);
  OutputFiles files = {
      .folder = folder,
      .record = ".infini_train_model",
      .rivals = {kShardIndexFile, kPickleFile, kPickleIndexFile, kAdapterConfigFile, kGenerationFile},
      .bytes = ExportedBytes(model)};
  for (const auto& [name, path] : companions) files.names.push_back(name);
  files.names.insert(files.names.end(), {kWeightsFile, kConfigFile});
  return files;
}

OutputFiles PlanLlmcExport(const Transformer& model, const ModelSource& source, const fs::path& path) {
  CheckNotSource(source, path);
  const std::string name = path.filename();
  std::error_code absent;
  INFINI_CHECK(!name.empty() && !is_directory(path, absent), "cannot write {}: it is a folder, not a file",
               path.string());
  return {.folder = path.has_parent_path() ? path.parent_path() : ".",
          .record = "." + name + ".infini_train",
          .names = {name},
          .bytes = ExportedBytes(model)};
}

}  // namespace

void CheckHuggingFaceExport(const Transformer& model, const ModelSource& source, const fs::path& folder,
                            const std::optional<fs::path>& tokenizer) {
  ExportedConfigText(model, source);
  PlanHubExport(model, source, folder, CompanionFiles(source, tokenizer)).Check();
}

void ExportHuggingFace(const Transformer& model, const ModelSource& source, const fs::path& folder,
                       const std::optional<fs::path>& tokenizer) {
  const std::string config_text = ExportedConfigText(model, source);
  std::map<std::string, io::LazyTensor> tensors;
  for (const HubTensor& tensor : HubTensors(ExportedConfig(model))) {
    tensors[tensor.name()] = {DType::kFloat32, tensor.shape(),
                              [&, tensor] { return ExportedValues(model, source, tensor); }};
  }
  const std::map<std::string, fs::path> companions = CompanionFiles(source, tokenizer);
  PlanHubExport(model, source, folder, companions).Write([&](const fs::path& staging) {
    for (const auto& [name, path] : companions) io::WriteFile(staging / name, io::ReadFile(path));
    io::WriteLazySafetensors(staging / kWeightsFile, tensors, {{"format", "pt"}});
    io::WriteFile(staging / kConfigFile, config_text);
  });
}

void CheckLlmcExport(const Transformer& model, const ModelSource& source, const fs::path& path) {
  LlmcGpt2Header(ExportedConfig(model));
  PlanLlmcExport(model, source, path).Check();
}

void ExportLlmc(const Transformer& model, const ModelSource& source, const fs::path& path) {
  const TransformerConfig config = ExportedConfig(model);
  const io::LlmcHeader header = LlmcGpt2Header(config);
  PlanLlmcExport(model, source, path).Write([&](const fs::path& staging) {
    ProgressMeter meter("writing " + path.filename().string(), ExportedBytes(model));
    io::AtomicFile file(staging / path.filename());
    file.Write(header.bytes());
    for (const HubTensor& tensor : LlmcTensors(config)) {
      io::AppendTensor(file, ExportedValues(model, source, tensor), DType::kFloat32);
      meter.Advance(tensor.shape().numel() * SizeOf(DType::kFloat32));
      if (tensor.layer.llmc_name != "wte") continue;
      io::AppendTensor(file, Zeros({LlmcPaddingRows(header), config.width}), DType::kFloat32);
    }
    file.Commit();
  });
}

}  // namespace infini_train::models
