#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace infini_train::io {

// A whole file, mapped read-only. Pages are read on first use, so it may be larger than memory.
class MappedFile {
 public:
  explicit MappedFile(std::filesystem::path path);
  MappedFile(MappedFile&& other) noexcept;
  MappedFile& operator=(MappedFile&&) = delete;
  ~MappedFile();

  const std::filesystem::path& path() const { return path_; }
  // Starts on a page boundary.
  std::string_view bytes() const { return bytes_; }
  // Takes a part of those out of the process's resident memory. Another use would read it again.
  void Release(std::string_view part) const;

 private:
  std::filesystem::path path_;
  std::string_view bytes_;
};

// Writes a file that appears whole or not at all, even across a crash. Until Commit, the bytes go to a
// temporary file beside `path`, and whatever is at `path` stays as it is.
class AtomicFile {
 public:
  // Sees all that is appended, in order.
  using Observer = std::function<void(std::string_view bytes)>;

  explicit AtomicFile(std::filesystem::path path, Observer observer = {});
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // Appends. Unbuffered, so pass large pieces.
  void Write(std::string_view bytes);
  void WriteAt(int64_t offset, std::string_view bytes);
  // Without waiting, starts the disk on what is written and drops what has reached it from the page cache.
  // Called often, it keeps a huge file from pushing out the training data, and leaves Commit little to do.
  void Drain();
  void Commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  Observer observer_;
  int descriptor_ = -1;
  int64_t size_ = 0;
  int64_t drained_ = 0;
};

// The memory of a vector, array or span, for writing or hashing.
template <typename Range>
std::string_view AsBytes(const Range& values) {
  return {reinterpret_cast<const char*>(std::data(values)), std::span(values).size_bytes()};
}

// Also reads pipes, which cannot be mapped.
std::string ReadFile(const std::filesystem::path& path);
// Replaces `path` through an AtomicFile.
void WriteFile(const std::filesystem::path& path, std::string_view bytes);

// Makes the creation, renaming or removal of the folder's entries durable.
void SyncFolder(const std::filesystem::path& folder);

// The files that a shell pattern matches, in name order; at least one. An existing path matches itself.
std::vector<std::filesystem::path> Glob(const std::string& pattern);

// Throws if `bytes` start the stub that Git leaves in place of a large file when Git LFS is not installed.
void RejectLfsPointer(const std::filesystem::path& path, std::string_view bytes);

}  // namespace infini_train::io
