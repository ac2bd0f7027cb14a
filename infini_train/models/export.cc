#include "infini_train/models/export.h"

#include <map>

#include "infini_train/io/safetensors.h"
#include "infini_train/io/tensor_bytes.h"
#include "infini_train/models/hub_files.h"
#include "infini_train/models/llmc.h"
#include "infini_train/models/names.h"
#include "infini_train/models/output_files.h"
#include "infini_train/nn/lora.h"
#include "infini_train/ops/create.h"

namespace infini_train::models {
namespace {

namespace fs = std::filesystem;

// An adapter on a tied head makes it differ from the embedding.
TransformerConfig ExportedConfig(const Transformer& model) {
  TransformerConfig config = model.config();
  config.tied_head &= nn::AdaptersOf(model.Descendant("head")) == nullptr;
  return config;
}

Tensor ExportedValues(const Transformer& model, const HubTensor& tensor) {
  const nn::Module& layer = model.Descendant(tensor.layer.module);
  const Tensor value = layer.State().at(tensor.parameter);
  const nn::LoraAdapters* adapters = nn::AdaptersOf(layer);
  return tensor.ViewOf(adapters != nullptr && tensor.parameter == "weight" ? adapters->MergedWith(value)
                                                                           : value);
}

int64_t ExportedBytes(const TransformerConfig& config) {
  return Transformer(config).ParameterCount() * SizeOf(DType::kFloat32);
}

// The files that go along unchanged, by their names in the export.
std::map<std::string, fs::path> CompanionFiles(const ModelSource& source,
                                               const std::optional<fs::path>& tokenizer) {
  std::map<std::string, fs::path> files;
  const auto add = [&](const fs::path& folder, std::string_view name) {
    if (exists(folder / name)) files.emplace(name, folder / name);
  };
  std::optional<fs::path> folder = tokenizer ? tokenizer : source.folder();
  if (tokenizer && !is_directory(*tokenizer)) {
    INFINI_CHECK(is_regular_file(*tokenizer), "cannot export the tokenizer {}: no such file",
                 tokenizer->string());
    files["tokenizer.json"] = *tokenizer;
    folder = tokenizer->parent_path();
  }
  for (const char* name :
       {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
        "vocab.json", "merges.txt", "tokenizer.model", "chat_template.jinja", "chat_template.json"}) {
    if (folder) add(*folder, name);
  }
  if (source.folder()) add(*source.folder(), kGenerationFile);
  return files;
}

OutputFiles PlanHubExport(const ModelSource& source, const fs::path& folder,
                          const std::map<std::string, fs::path>& companions) {
  std::error_code absent;
  INFINI_CHECK(!source.folder() || !equivalent(*source.folder(), folder, absent),
               "will not export into {}, which the model was loaded from; choose another folder",
               folder.string());
  OutputFiles files = {
      .folder = folder,
      .record = ".infini_train_model",
      .rivals = {kShardIndexFile, kPickleFile, kPickleIndexFile, kAdapterConfigFile, kGenerationFile},
      .bytes = ExportedBytes(source.config())};
  for (const auto& [name, path] : companions) files.names.push_back(name);
  files.names.insert(files.names.end(), {kWeightsFile, kConfigFile});
  return files;
}

OutputFiles PlanLlmcExport(const Transformer& model, const fs::path& path) {
  const std::string name = path.filename();
  std::error_code absent;
  INFINI_CHECK(!name.empty() && !is_directory(path, absent), "cannot write {}: it is a folder, not a file",
               path.string());
  return {.folder = path.has_parent_path() ? path.parent_path() : ".",
          .record = "." + name + ".infini_train",
          .names = {name},
          .bytes = ExportedBytes(model.config())};
}

}  // namespace

void CheckHuggingFaceExport(const ModelSource& source, const fs::path& folder,
                            const std::optional<fs::path>& tokenizer) {
  SettingsToJson(source.settings());
  PlanHubExport(source, folder, CompanionFiles(source, tokenizer)).Check();
}

void ExportHuggingFace(const Transformer& model, const ModelSource& source, const fs::path& folder,
                       const std::optional<fs::path>& tokenizer) {
  ModelSettings settings = source.settings();
  settings.config = ExportedConfig(model);
  const std::string config_text = SettingsToJson(settings);
  std::map<std::string, io::LazyTensor> tensors;
  for (const HubTensor& tensor : HubTensors(settings.config)) {
    tensors[tensor.name()] = {DType::kFloat32, tensor.shape(),
                              [&model, tensor] { return ExportedValues(model, tensor); }};
  }
  const std::map<std::string, fs::path> companions = CompanionFiles(source, tokenizer);
  PlanHubExport(source, folder, companions).Write([&](const fs::path& staging) {
    for (const auto& [name, path] : companions) io::WriteFile(staging / name, io::ReadFile(path));
    io::WriteLazySafetensors(staging / kWeightsFile, tensors, {{"format", "pt"}});
    io::WriteFile(staging / kConfigFile, config_text);
  });
}

void CheckLlmcExport(const Transformer& model, const fs::path& path) {
  LlmcGpt2Header(ExportedConfig(model));
  PlanLlmcExport(model, path).Check();
}

void ExportLlmc(const Transformer& model, const fs::path& path) {
  const TransformerConfig config = ExportedConfig(model);
  const io::LlmcHeader header = LlmcGpt2Header(config);
  PlanLlmcExport(model, path).Write([&](const fs::path& staging) {
    io::AtomicFile file(staging / path.filename());
    file.Write(header.bytes());
    for (const HubTensor& tensor : LlmcTensors(config)) {
      io::AppendTensor(file, ExportedValues(model, tensor), DType::kFloat32);
      if (tensor.layer.llmc_name != "wte") continue;
      io::AppendTensor(file, Zeros({LlmcPaddingRows(header), config.width}), DType::kFloat32);
    }
    file.Commit();
  });
}

}  // namespace infini_train::models
