#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

struct gzFile_s;

namespace infini_train::data {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// A moving window on a file or pipe of UTF-8 text, plain or gzipped, without its byte order mark.
class TextFile {
 public:
  explicit TextFile(std::filesystem::path path);

  // Whole, valid characters. It starts as the first few megabytes.
  std::string_view window() const { return std::string_view(buffer_).substr(begin_, end_ - begin_); }
  // Adds more of the file to the window; false if there is no more.
  bool Extend();
  // Drops the window's first `count` bytes.
  void Consume(size_t count);

  const std::filesystem::path& path() const { return path_; }
  // Where the window starts.
  int64_t line() const { return line_; }
  // Of the file as it is stored, or of the text for a pipe.
  int64_t bytes_read() const;

 private:
  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::string buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  int64_t line_ = 1;
};

}  // namespace infini_train::data
