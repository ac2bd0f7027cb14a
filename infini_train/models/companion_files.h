#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "infini_train/models/source.h"

namespace infini_train::models {

// The files that go unchanged into an export or a checkpoint, by their names there: the tokenizer's and the
// generation settings. `tokenizer` is a tokenizer.json or its folder; by default, the source's folder.
std::map<std::string, std::filesystem::path> CompanionFiles(
    const ModelSource& source, const std::optional<std::filesystem::path>& tokenizer = {});

}  // namespace infini_train::models
