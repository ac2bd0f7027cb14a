#include "infini_train/train/manifest.h"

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

LoraRecord LoraFromJson(const json& lora) {
  return {.options = {lora.at("rank"), lora.at("alpha"), lora.at("rank_stabilized")},
          .layers = lora.at("layers"),
          .base = lora.at("base"),
          .base_seed = lora.at("base_seed")};
}

Manifest ManifestFromJson(const json& file, const fs::path& path) {
  Manifest manifest{.format_version = file.at("format_version"),
                    .run_id = file.at("run_id"),
                    .progress = {file.at("progress").at("steps"), file.at("progress").at("sequences")},
                    .record = {.learned_length = file.at("learned_length"),
                               .data_fingerprint = file.at("data").at("fingerprint"),
                               .chat_date = file.at("data").at("chat_date"),
                               .settings = file.at("settings")},
                    .model_files = file.at("tensors").at("model"),
                    .optimizer_files = file.at("tensors").at("optimizer"),
                    .base_sample_files = file.at("tensors").at("base_samples")};
  if (!file.at("model").is_null())
    manifest.record.model = models::SettingsFromJson(file.at("model").dump(), path);
  if (!file.at("lora").is_null()) manifest.record.lora = LoraFromJson(file.at("lora"));
  for (const auto& [name, digest] : file.at("files").items())
    manifest.files[name] = {digest.at("bytes"), digest.at("crc32")};
  return manifest;
}

}  // namespace

FileDigest FileDigest::Of(const fs::path& path) {
  const io::MappedFile file(path);
  return {std::ssize(file.bytes()), data::Checksum(file.bytes())};
}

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
  const json file = json::parse(text, nullptr, /*allow_exceptions=*/false);
  // Before the checksum, which a newer format may take in another way.
  const json& version = io::Field(file, "format_version");
  INFINI_CHECK(
      !version.is_number() || version <= kNewestFormat,
      "the checkpoint {} has format version {}, and this release reads only up to {}; use a newer one",
      folder.string(), version.dump(), kNewestFormat);
  if (text != WithChecksumLine(AfterFirstLine(text)))
    throw DamagedCheckpoint(folder, fmt::format("{} does not match its checksum", kManifestFile));
  try {
    return ManifestFromJson(file, path);
  } catch (const json::exception& error) {
    throw DamagedCheckpoint(folder, fmt::format("{}: {}", kManifestFile, io::JsonErrorReason(error)));
  }
}

}  // namespace infini_train::train
