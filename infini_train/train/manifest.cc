#include "infini_train/train/manifest.h"

#include <climits>

#include <nlohmann/json.hpp>

#include "infini_train/data/checksum.h"
#include "infini_train/io/file.h"
#include "infini_train/io/json.h"

namespace infini_train::train {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr int64_t kNewestFormat = 2;

// The first line opens the object with a checksum of all that follows it, byte for byte.
std::string WithChecksumLine(std::string_view rest) {
  return fmt::format(R"({{"crc32": {},{}{})", data::Checksum(rest), '\n', rest);
}

std::string_view AfterFirstLine(std::string_view text) { return text.substr(text.find('\n') + 1); }

json LoraToJson(const LoraRecord& lora) {
  return {{"rank", lora.options.rank},
          {"alpha", lora.options.alpha},
          {"rank_stabilized", lora.options.rank_stabilized},
          {"layers", lora.layers},
          {"base", lora.base},
          {"base_seed", lora.base_seed}};
}

int64_t CountAt(const json& object, const char* key) {
  const std::optional<int64_t> count = io::AsCount(object.at(key));
  INFINI_CHECK(count, "its {} cannot be {}", key, object.at(key).dump());
  return *count;
}

LoraRecord LoraFromJson(const json& lora) {
  INFINI_CHECK(lora.at("base_seed").is_number_integer(), "its base_seed is no whole number");
  return {.options = {CountAt(lora, "rank"), lora.at("alpha"), lora.at("rank_stabilized")},
          .layers = lora.at("layers"),
          .base = lora.at("base"),
          .base_seed = lora.at("base_seed")};
}

// So that nothing is read from outside the folder, or without a checksum.
void CheckFileNames(const Manifest& manifest) {
  for (const auto& [name, digest] : manifest.files) {
    INFINI_CHECK(name.size() <= NAME_MAX && name.find_first_of("/\0", 0, 2) == name.npos,
                 "it lists '{}', which is no file inside the folder", name);
  }
  for (const auto* list : {&manifest.model_files, &manifest.optimizer_files, &manifest.base_sample_files}) {
    for (const std::string& name : *list)
      INFINI_CHECK(manifest.files.contains(name), "it has tensors in '{}', which is not among its files",
                   name);
  }
}

// All but the model.
Manifest ManifestFromJson(const json& file) {
  Manifest manifest{
      .format_version = CountAt(file, "format_version"),
      .run_id = file.at("run_id"),
      .progress = {CountAt(file.at("progress"), "steps"), CountAt(file.at("progress"), "sequences")},
      .record = {.learned_length = CountAt(file, "learned_length"),
                 .data_fingerprint = file.at("data").at("fingerprint"),
                 .chat_date = file.at("data").at("chat_date"),
                 .settings = file.at("settings")},
      .model_files = file.at("tensors").at("model"),
      .optimizer_files = file.at("tensors").at("optimizer"),
      .base_sample_files = file.at("tensors").at("base_samples")};
  if (!file.at("lora").is_null()) manifest.record.lora = LoraFromJson(file.at("lora"));
  for (const auto& [name, digest] : file.at("files").items())
    manifest.files[name] = {CountAt(digest, "bytes"), static_cast<uint32_t>(CountAt(digest, "crc32"))};
  CheckFileNames(manifest);
  return manifest;
}

json ParseOrNull(std::string_view text) try {
  return io::ParseJson(text, kManifestFile);
} catch (const Error&) {
  return nullptr;
}

}  // namespace

std::string ManifestToJson(const Manifest& manifest) {
  const RunRecord& record = manifest.record;
  json files = json::object();
  for (const auto& [name, digest] : manifest.files)
    files[name] = {{"bytes", digest.bytes}, {"crc32", digest.crc32}};
  const json file = {
      {"format_version", manifest.format_version},
      {"run_id", manifest.run_id},
      {"progress", {{"steps", manifest.progress.steps}, {"sequences", manifest.progress.sequences}}},
      {"model", record.model ? json::parse(models::SettingsToJson(*record.model)) : json()},
      {"lora", record.lora ? LoraToJson(*record.lora) : json()},
      {"learned_length", record.learned_length},
      {"data", {{"fingerprint", record.data_fingerprint}, {"chat_date", record.chat_date}}},
      {"settings", record.settings},
      {"files", files},
      {"tensors",
       {{"model", manifest.model_files},
        {"optimizer", manifest.optimizer_files},
        {"base_samples", manifest.base_sample_files}}}};
  return WithChecksumLine(AfterFirstLine(file.dump(2, ' ', false, json::error_handler_t::replace) + "\n"));
}

Manifest ReadManifest(const fs::path& folder) {
  const fs::path path = folder / kManifestFile;
  if (!exists(path)) throw DamagedCheckpoint(folder, fmt::format("{} is missing", kManifestFile));
  const std::string text = io::ReadFile(path);
  const json file = ParseOrNull(text);
  // Before the checksum, which a newer format may take in another way.
  const json& version = io::Field(file, "format_version");
  INFINI_CHECK(
      !version.is_number() || version <= kNewestFormat,
      "the checkpoint {} has format version {}, and this release reads only up to {}; use a newer one",
      folder.string(), version.dump(), kNewestFormat);
  if (text != WithChecksumLine(AfterFirstLine(text)))
    throw DamagedCheckpoint(folder, fmt::format("{} does not match its checksum", kManifestFile));
  Manifest manifest;
  json model;
  try {
    manifest = ManifestFromJson(file);
    model = file.at("model");
  } catch (const json::exception& error) {
    throw DamagedCheckpoint(folder, fmt::format("{}: {}", kManifestFile, io::JsonErrorReason(error)));
  } catch (const Error& error) {
    throw DamagedCheckpoint(folder, fmt::format("{}: {}", kManifestFile, error.what()));
  }
  // A model that only a later release supports is no damage.
  if (!model.is_null()) manifest.record.model = models::SettingsFromJson(model.dump(), path);
  return manifest;
}

}  // namespace infini_train::train
