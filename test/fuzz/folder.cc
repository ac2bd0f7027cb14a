#include "test/fuzz/folder.h"

#include <array>
#include <fstream>
#include <set>

#include "infini_train/io/json.h"

namespace infini_train::fuzz {
namespace {

bool IsPlainName(std::string_view name) {
  return !name.empty() && name.size() < 64 && name[0] != '.' &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-.") == name.npos;
}

std::string WithHeaderLength(std::string_view bytes) {
  io::JsonNesting nesting;
  uint64_t length = 0;
  do {
    nesting.Feed(bytes[length++]);
  } while (length < bytes.size() && (nesting.depth() > 0 || bytes[length] == ' '));
  return fmt::format("{}{}", io::AsBytes(std::array{length}), bytes);
}

}  // namespace

std::vector<std::string_view> SplitInput(std::string_view input) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; (end = input.find(kSeparator)) != input.npos;
       input.remove_prefix(end + kSeparator.size()))
    parts.push_back(input.substr(0, end));
  parts.push_back(input);
  return parts;
}

std::string PackFile(std::string_view name, std::string_view bytes) {
  return fmt::format("{}\n{}{}", name, bytes, kSeparator);
}

std::string PackFolder(const std::filesystem::path& folder) {
  std::string input;
  for (const auto& path : std::set<std::filesystem::path>(std::filesystem::directory_iterator(folder), {})) {
    if (!IsPlainName(path.filename().string())) continue;
    input += PackFile(path.filename().string(),
                      io::ReadFile(path).substr(path.extension() == ".safetensors" ? sizeof(uint64_t) : 0));
  }
  return input;
}

Unpacked::Unpacked(std::string_view input) {
  for (const std::string_view file : SplitInput(input)) {
    const std::string_view name = file.substr(0, file.find('\n'));
    if (name == file || !IsPlainName(name)) continue;
    const std::string_view bytes = file.substr(name.size() + 1);
    Put(name, name.ends_with(".safetensors") && bytes.starts_with('{') ? WithHeaderLength(bytes) : bytes);
  }
}

std::filesystem::path Unpacked::Put(std::string_view name, std::string_view bytes) const {
  std::ofstream(path() / name) << bytes;
  return path() / name;
}

}  // namespace infini_train::fuzz
