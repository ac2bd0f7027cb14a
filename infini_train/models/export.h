#pragma once

#include <filesystem>
#include <optional>

#include "infini_train/models/source.h"
#include "infini_train/models/transformer.h"

// Writes a model for other programs, in float32 and with its adapters merged. The model stays as it is.
// Frozen weights that it holds rounded to 16 bits are taken from `source` again, at full precision.
//
// An export replaces an earlier one, but never a file that something else wrote or changed. Each Check
// function throws what its export would and needs only shapes, so that a run can find out before it trains.
namespace infini_train::models {

// `tokenizer` is a tokenizer.json or its folder, whose files are copied; by default, the source's folder.
void ExportHuggingFace(const Transformer& model, const ModelSource& source,
                       const std::filesystem::path& folder,
                       const std::optional<std::filesystem::path>& tokenizer = {});
void CheckHuggingFaceExport(const Transformer& model, const ModelSource& source,
                            const std::filesystem::path& folder,
                            const std::optional<std::filesystem::path>& tokenizer = {});

// In llm.c's GPT-2 format.
void ExportLlmc(const Transformer& model, const ModelSource& source, const std::filesystem::path& path);
void CheckLlmcExport(const Transformer& model, const ModelSource& source, const std::filesystem::path& path);

}  // namespace infini_train::models
