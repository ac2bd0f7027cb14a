#include "infini_train/io/file.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <memory>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <glob.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "infini_train/core/error.h"

namespace infini_train::io {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxReadFileBytes = size_t{1} << 30;

// Reports the errno of a system call that failed.
void CheckSystemCall(bool succeeded, std::string_view verb, const fs::path& path) {
  const std::error_code error(errno, std::generic_category());
  INFINI_CHECK(succeeded, "cannot {} {}: {}", verb, path.string(), error.message());
}

class ReadDescriptor {
 public:
  explicit ReadDescriptor(const fs::path& path, int flags = 0)
      : value_(open(path.c_str(), O_RDONLY | O_CLOEXEC | flags)) {
    CheckSystemCall(value_ >= 0, "read", path);
  }
  ReadDescriptor(const ReadDescriptor&) = delete;
  ReadDescriptor& operator=(const ReadDescriptor&) = delete;
  ~ReadDescriptor() { close(value_); }

  int get() const { return value_; }

 private:
  int value_;
};

void CheckRegularFile(const struct stat& status, std::string_view verb, const fs::path& path) {
  INFINI_CHECK(S_ISREG(status.st_mode), "cannot {} {}: it is a {}, not a file", verb, path.string(),
               S_ISDIR(status.st_mode) ? "folder" : "pipe or device");
}

}  // namespace

MappedFile::MappedFile(fs::path path) : path_(std::move(path)) {
  const ReadDescriptor file(path_, O_NONBLOCK);  // Opening a pipe would otherwise wait for its writer.
  struct stat status{};
  CheckSystemCall(fstat(file.get(), &status) == 0, "read", path_);
  CheckRegularFile(status, "read", path_);
  if (status.st_size == 0) return;
  const void* address = mmap(nullptr, status.st_size, PROT_READ, MAP_SHARED, file.get(), 0);
  CheckSystemCall(address != MAP_FAILED, "map", path_);
  bytes_ = std::string_view(static_cast<const char*>(address), status.st_size);
}

MappedFile::MappedFile(MappedFile&& other) noexcept
    : path_(std::move(other.path_)), bytes_(std::exchange(other.bytes_, {})) {}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void MappedFile::Release(std::string_view part) const {
  constexpr size_t kHugePageBytes = 2 << 20;  // Touching the part may have mapped this much before it.
  const size_t lead = (part.data() - bytes_.data()) % kHugePageBytes;
  madvise(const_cast<char*>(part.data()) - lead, lead + part.size(), MADV_DONTNEED);
}

AtomicFile::AtomicFile(fs::path path, Observer observer)
    : path_(std::move(path)), observer_(std::move(observer)) {
  if (struct stat status{}; stat(path_.c_str(), &status) == 0) CheckRegularFile(status, "write", path_);
  static std::atomic<int64_t> serial = 0;
  // A killed process with the same id, as is usual in containers, may have left this name behind.
  do {
    temporary_ = fmt::format("{}.tmp-{}-{}", path_.string(), getpid(), serial++);
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (descriptor_ < 0 && errno == EEXIST);
  CheckSystemCall(descriptor_ >= 0, "write", path_);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::Write(std::string_view bytes) {
  WriteAt(size_, bytes);
  if (observer_) observer_(bytes);
}

void AtomicFile::WriteAt(int64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(pwrite(descriptor_, bytes.data(), bytes.size(), offset));
    CheckSystemCall(written >= 0, "write", path_);
    bytes.remove_prefix(written);
    offset += written;
  }
  size_ = std::max(size_, offset);
}

void AtomicFile::Drain() {
  constexpr int64_t kDrainBytes = 16 << 20;
  if (size_ - drained_ < kDrainBytes) return;
  posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED);  // Commit reports a failure of the disk.
  drained_ = size_;
}

void AtomicFile::Commit() {
  CheckSystemCall(fsync(descriptor_) == 0, "write", path_);
  CheckSystemCall(rename(temporary_.c_str(), path_.c_str()) == 0, "write", path_);
  temporary_.clear();
  SyncFolder(fs::absolute(path_).parent_path());
}

std::string ReadFile(const fs::path& path) {
  const ReadDescriptor file(path);
  std::string bytes;
  std::array<char, 1 << 16> block;
  while (const ssize_t count = TEMP_FAILURE_RETRY(read(file.get(), block.data(), block.size()))) {
    CheckSystemCall(count > 0, "read", path);
    INFINI_CHECK(bytes.size() + count <= kMaxReadFileBytes, "cannot read {}: it is over the limit of {} MiB",
                 path.string(), kMaxReadFileBytes >> 20);
    bytes.append(block.data(), count);
  }
  return bytes;
}

void WriteFile(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.Write(bytes);
  file.Commit();
}

void SyncFolder(const fs::path& folder) {
  const ReadDescriptor descriptor(folder, O_DIRECTORY);
  // EINVAL comes from network file systems, which have no folder to flush.
  CheckSystemCall(fsync(descriptor.get()) == 0 || errno == EINVAL, "write", folder);
}

std::vector<fs::path> Glob(const std::string& pattern) {
  if (access(pattern.c_str(), F_OK) == 0) return {pattern};
  glob_t matches{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> release(&matches, globfree);
  INFINI_CHECK(glob(pattern.c_str(), GLOB_BRACE | GLOB_TILDE | GLOB_NOSORT, nullptr, &matches) == 0,
               "cannot read {}: no such file", pattern);
  std::vector<fs::path> paths(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  std::sort(paths.begin(), paths.end());  // glob's own order depends on the locale.
  return paths;
}

void RejectLfsPointer(const fs::path& path, std::string_view bytes) {
  INFINI_CHECK(!bytes.starts_with("version https://git-lfs.github.com/spec/"),
               "{} is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository",
               path.string());
}

}  // namespace infini_train::io
