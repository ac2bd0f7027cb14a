#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include "infini_train/core/error.h"
#include "infini_train/io/file.h"

namespace infini_train {

// A fresh folder that is removed, with all it holds, at the end of the scope.
class TempDir {
 public:
  TempDir() {
    std::string name = std::filesystem::temp_directory_path() / "infini_train_test_XXXXXX";
    INFINI_CHECK(mkdtemp(name.data()) != nullptr, "cannot create {}", name);
    path_ = name;
  }
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

  // Returns the file's path.
  std::filesystem::path Write(std::string_view name, std::string_view bytes) const {
    io::WriteFile(path_ / name, bytes);
    return path_ / name;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace infini_train
