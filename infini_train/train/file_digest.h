#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace infini_train::train {

// What shows that a file is as it was written.
struct FileDigest {
  int64_t bytes = 0;
  uint32_t crc32 = 0;

  // Reads it on all threads, and holds little of it in memory.
  static FileDigest Of(const std::filesystem::path& path);

  // Of the file with these bytes at its end.
  void Append(std::string_view more);
};

}  // namespace infini_train::train
