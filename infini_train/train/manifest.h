#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "infini_train/train/file_digest.h"
#include "infini_train/train/run_record.h"
#include "infini_train/train/trainer.h"

// A checkpoint's checkpoint.json, both ways. docs/checkpoints.md has the format, which later releases must
// go on reading.
namespace infini_train::train {

inline constexpr const char* kManifestFile = "checkpoint.json";

// A file of a checkpoint is missing, or is not as it was written.
class DamagedCheckpoint : public Error {
 public:
  DamagedCheckpoint(const std::filesystem::path& folder, std::string_view reason)
      : Error(fmt::format("the checkpoint {} is damaged: {}", folder.string(), reason)) {}
};

struct Manifest {
  // The oldest that can describe the checkpoint: 2 if any tensor is in pieces.
  int64_t format_version = 1;
  std::string run_id;
  Progress progress;
  RunRecord record;

  // Every other file in the folder.
  std::map<std::string, FileDigest> files;
  // Those that hold tensors. See stored_tensors.h.
  std::vector<std::string> model_files;
  std::vector<std::string> optimizer_files;
  std::vector<std::string> base_sample_files;
};

std::string ManifestToJson(const Manifest& manifest);
// Checks the JSON, but not the files that it lists. A newer format is an Error, but no damage.
Manifest ReadManifest(const std::filesystem::path& folder);

}  // namespace infini_train::train
