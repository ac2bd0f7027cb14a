#include "infini_train/models/companion_files.h"

#include "infini_train/models/hub_files.h"

namespace infini_train::models {

namespace fs = std::filesystem;

std::map<std::string, fs::path> CompanionFiles(const ModelSource& source,
                                               const std::optional<fs::path>& tokenizer) {
  std::map<std::string, fs::path> files;
  const auto add = [&](const fs::path& folder, std::string_view name) {
    if (exists(folder / name)) files.emplace(name, folder / name);
  };
  std::optional<fs::path> folder = tokenizer ? tokenizer : source.folder();
  if (tokenizer && !is_directory(*tokenizer)) {
    INFINI_CHECK(is_regular_file(*tokenizer), "cannot copy the tokenizer {}: no such file",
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

}  // namespace infini_train::models
