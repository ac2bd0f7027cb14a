#include "example/common/origin.h"

#include <algorithm>

#include "example/common/flags.h"
#include "example/common/generation_flags.h"
#include "infini_train/models/companion_files.h"
#include "infini_train/models/hub_files.h"
#include "infini_train/train/checkpoint_root.h"

namespace infini_train::example {
namespace {

namespace fs = std::filesystem;

// A checkpoint's copy of --tokenizer_bin.
constexpr const char* kLlmcTokenizerFile = "tokenizer.bin";

bool IsFreshTiny(const models::ModelSource& source) { return FLAGS_model == "tiny" && !source.has_weights(); }

// The one that --model names, or the newest in the root that it names.
std::optional<train::Checkpoint> NamedCheckpoint() {
  if (models::FindPreset(FLAGS_model)) {
    INFINI_CHECK(!train::Checkpoint::IsAt(FLAGS_model),
                 "'{0}' is both a preset and a checkpoint; write ./{0} for the checkpoint", FLAGS_model);
    return std::nullopt;
  }
  std::error_code unreadable;  // FindCheckpoint reports it.
  if (exists(fs::path(FLAGS_model) / models::kConfigFile, unreadable)) return std::nullopt;
  const train::FoundCheckpoint found = train::FindCheckpoint(FLAGS_model);
  INFINI_CHECK(found.passed_over.empty(), "{}; name an earlier one", found.passed_over[0]);
  return found.checkpoint;
}

Origin OpenNamedModel(std::string_view family) {
  if (!FLAGS_llmc_filepath.empty()) {
    // Commands often name the preset beside the file, which is harmless. Two sets of weights are not.
    INFINI_CHECK(!IsGiven("model") || models::FindPreset(FLAGS_model),
                 "give --model or --llmc_filepath, not both");
    return {models::OpenLlmcModel(FLAGS_llmc_filepath)};
  }
  const std::optional<train::Checkpoint> checkpoint = NamedCheckpoint();
  if (!checkpoint) return {models::FindModel(FLAGS_model, family)};
  return {checkpoint->Source(), checkpoint};
}

models::ModelSource OpenResumedModel(std::string_view family, const train::Checkpoint& resumed) {
  const train::RunRecord& record = resumed.record();
  const std::string name = resumed.folder();
  INFINI_CHECK(record.model.has_value(), "the checkpoint {} does not describe its model", name);
  INFINI_CHECK(
      record.lora || (FLAGS_lora_rank == 0 && FLAGS_lora_load_path.empty()),
      "the checkpoint {} has no adapters; to put some on its weights, name it with --model, not --load",
      name);
  if (IsGiven("model") || !FLAGS_llmc_filepath.empty()) {
    models::ModelSource named = OpenNamedModel(family).source;
    models::TransformerConfig config = named.config();
    if (IsFreshTiny(named)) config.vocab_size = record.model->config.vocab_size;
    INFINI_CHECK(config == record.model->config,
                 "the model {} has another configuration than the checkpoint {}", named.name(), name);
    if (record.lora) return named;
  }
  if (!record.lora) return resumed.Source();
  try {
    return resumed.Source();
  } catch (const Error& error) {
    Fail("cannot open the base model of {}; if it has moved, name it with --model: {}", name, error.what());
  }
}

std::optional<fs::path> LlmcTokenizerFile(const Origin& origin) {
  if (!FLAGS_tokenizer_bin.empty()) return FLAGS_tokenizer_bin;
  if (!origin.checkpoint || !exists(origin.checkpoint->folder() / kLlmcTokenizerFile)) return std::nullopt;
  return origin.checkpoint->folder() / kLlmcTokenizerFile;
}

// Any sign of a tokenizer rules out bytes, which would train on the wrong ids without a word.
bool HoldsTokenizer(const fs::path& folder) {
  const auto names = {"tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json"};
  return std::ranges::any_of(names, [&](const char* name) { return exists(folder / name); });
}

}  // namespace

const train::LoraRecord* Origin::lora() const {
  return checkpoint && checkpoint->record().lora ? &*checkpoint->record().lora : nullptr;
}

uint64_t Origin::WeightSeed() const { return lora() ? lora()->base_seed : FLAGS_seed; }

int64_t Origin::LearnedLength() const {
  const int64_t before = checkpoint ? checkpoint->record().learned_length : 0;
  const bool is_pretrained = source.has_weights() && before == 0;
  return is_pretrained || FLAGS_num_iteration == 0 ? before
                                                   : std::max<int64_t>(before, FLAGS_sequence_length);
}

bool Origin::LearnsFromTokenFiles() const {
  if (!checkpoint || !(FLAGS_input + FLAGS_input_bin).empty()) return !FLAGS_input_bin.empty();
  const auto& settings = checkpoint->record().settings;
  return settings.contains("input_bin") && !settings.at("input_bin").empty();
}

std::optional<fs::path> Origin::TokenizerPlace() const {
  if (!FLAGS_tokenizer.empty()) return FLAGS_tokenizer;
  if (checkpoint) return checkpoint->folder();
  return std::nullopt;
}

std::map<std::string, fs::path> Origin::CompanionFiles() const {
  std::map<std::string, fs::path> files = models::CompanionFiles(source, TokenizerPlace());
  if (const std::optional<fs::path> llmc = LlmcTokenizerFile(*this)) files[kLlmcTokenizerFile] = *llmc;
  return files;
}

Origin OpenOrigin(std::string_view family, const std::optional<train::Checkpoint>& resumed) {
  if (resumed) return {OpenResumedModel(family, *resumed), resumed};
  Origin origin = OpenNamedModel(family);
  INFINI_CHECK(!origin.lora() || FLAGS_lora_load_path.empty(),
               "give --lora_load_path or a --model with adapters, not both");
  return origin;
}

std::shared_ptr<const data::Tokenizer> OpenTokenizer(const Origin& origin) {
  if (!FLAGS_tokenizer.empty()) return data::LoadTokenizer(FLAGS_tokenizer);
  const std::optional<fs::path> folder =
      origin.checkpoint ? origin.checkpoint->folder() : origin.source.folder();
  const bool has_use = !FLAGS_input.empty() || !FLAGS_input_val.empty() || GeneratesOrScoresText();
  if (FLAGS_tokenizer_bin.empty() && has_use && folder && HoldsTokenizer(*folder))
    return data::LoadTokenizer(*folder);
  const std::optional<fs::path> llmc = LlmcTokenizerFile(origin);
  return llmc ? data::LoadLlmcTokenizer(*llmc) : nullptr;
}

models::TransformerConfig ChooseConfig(const Origin& origin, const data::Tokenizer* tokenizer) {
  if (origin.checkpoint) return origin.checkpoint->record().model->config;
  models::TransformerConfig config = origin.source.config();
  if (IsFreshTiny(origin.source) && tokenizer != nullptr) config.vocab_size = tokenizer->vocab_size();
  return config;
}

}  // namespace infini_train::example
