#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

#include "infini_train/io/file.h"

namespace infini_train::data {

// A mapped token file: llm.c's, with 16-bit or 32-bit ids, or nanoGPT's, which is bare 16-bit ids.
class TokenFile {
 public:
  explicit TokenFile(const std::filesystem::path& path);

  int64_t size() const { return std::ssize(narrow_) + std::ssize(wide_); }
  int64_t operator[](int64_t index) const { return wide_.empty() ? narrow_[index] : wide_[index]; }

 private:
  io::MappedFile file_;
  // One of the two is empty.
  std::span<const uint16_t> narrow_;
  std::span<const uint32_t> wide_;
};

// Writes an llm.c token file, with 16-bit ids if the vocabulary allows. Nothing appears until Commit.
class TokenFileWriter {
 public:
  TokenFileWriter(const std::filesystem::path& path, int64_t vocab_size);

  void Append(std::span<const int64_t> ids);
  void Commit();

  int64_t size() const { return size_; }

 private:
  io::AtomicFile file_;
  int64_t vocab_size_;
  size_t id_bytes_;
  int64_t size_ = 0;
  std::string pending_;
};

}  // namespace infini_train::data
