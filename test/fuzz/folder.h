#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "test/support/temp_dir.h"

// A fuzzer's input is one string, so it holds several files one after another, each under a line that names
// it.
namespace infini_train::fuzz {

// What lies between the separators.
std::vector<std::string_view> SplitInput(std::string_view input);
inline constexpr std::string_view kSeparator = "\n--8<--";

std::string PackFile(std::string_view name, std::string_view bytes);
// A safetensors file goes without the length of its header, so that a mutation can change that length.
std::string PackFolder(const std::filesystem::path& folder);

// A folder of the files in `input` that have plain names.
class Unpacked : public TempDir {
 public:
  explicit Unpacked(std::string_view input);

  // Unlike Write, it does not wait for the disk.
  std::filesystem::path Put(std::string_view name, std::string_view bytes) const;
};

}  // namespace infini_train::fuzz
