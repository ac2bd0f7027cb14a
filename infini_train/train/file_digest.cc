#include "infini_train/train/file_digest.h"

#include <vector>

#include <zlib.h>

#include "infini_train/core/progress.h"
#include "infini_train/data/checksum.h"
#include "infini_train/data/parallel_map.h"
#include "infini_train/io/file.h"

namespace infini_train::train {

FileDigest FileDigest::Of(const std::filesystem::path& path) {
  constexpr size_t kPartBytes = 8 << 20;
  const io::MappedFile file(path);
  std::vector<std::string_view> parts;
  for (size_t at = 0; at < file.bytes().size(); at += kPartBytes)
    parts.push_back(file.bytes().substr(at, kPartBytes));

  ProgressMeter meter("checking " + path.filename().string(), std::ssize(file.bytes()));
  const std::vector<uint32_t> checksums = data::ParallelMap(parts, [&](std::string_view part) {
    const uint32_t checksum = data::Checksum(part);
    file.Release(part);
    meter.Advance(std::ssize(part));
    return checksum;
  });
  FileDigest digest{.bytes = std::ssize(file.bytes())};
  for (size_t i = 0; i < parts.size(); ++i)
    digest.crc32 = crc32_combine(digest.crc32, checksums[i], std::ssize(parts[i]));
  return digest;
}

void FileDigest::Append(std::string_view more) {
  bytes += std::ssize(more);
  crc32 = data::Checksum(more, crc32);
}

}  // namespace infini_train::train
