#include "infini_train/data/text_file.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include <zlib.h>

#include "infini_train/core/error.h"
#include "infini_train/data/utf8.h"
#include "infini_train/io/file.h"

namespace infini_train::data {
namespace {

constexpr size_t kTextBlockBytes = 4 << 20;
// A row, or text with no place to cut it, has to be held whole.
constexpr size_t kMaxWindowBytes = 64 << 20;

}  // namespace

TextFile::TextFile(std::filesystem::path path)
    : path_(std::move(path)), file_(gzopen(path_.c_str(), "rbe"), gzclose) {
  INFINI_CHECK(file_, "cannot read {}: {}", path_.string(), std::strerror(errno));
  Extend();
  io::RejectLfsPointer(path_, window());
  if (window().starts_with(kByteOrderMark)) Consume(kByteOrderMark.size());
}

bool TextFile::Extend() {
  INFINI_CHECK(window().size() <= kMaxWindowBytes,
               "{}:{}: a row, or text without a word break, is over the limit of {} MiB", path_.string(),
               line_, kMaxWindowBytes >> 20);
  buffer_.erase(0, begin_);
  end_ -= std::exchange(begin_, 0);

  const size_t held = buffer_.size();
  std::array<char, 1 << 16> block;
  while (buffer_.size() < held + kTextBlockBytes && gzeof(file_.get()) == 0) {
    const int count = gzread(file_.get(), block.data(), block.size());
    int status = Z_OK;
    gzerror(file_.get(), &status);
    INFINI_CHECK(status == Z_OK, "cannot read {}: {}", path_.string(),
                 status == Z_ERRNO ? std::strerror(errno) : "its gzip data is truncated or damaged");
    buffer_.append(block.data(), count);
  }

  end_ += ValidUtf8Length(std::string_view(buffer_).substr(end_));
  const std::string_view rest = std::string_view(buffer_).substr(end_);
  INFINI_CHECK(
      rest.empty() || (gzeof(file_.get()) == 0 && PartialCharacterLength(rest) == rest.size()),
      "{}:{}: the byte {:#04x} is not UTF-8; the input must be text saved as UTF-8, plain or gzipped",
      path_.string(), line_ + std::ranges::count(window(), '\n'), static_cast<uint8_t>(rest[0]));
  return buffer_.size() > held;
}

void TextFile::Consume(size_t count) {
  line_ += std::ranges::count(window().substr(0, count), '\n');
  begin_ += count;
}

int64_t TextFile::bytes_read() const {
  const int64_t stored = gzoffset(file_.get());
  return stored >= 0 ? stored : gztell(file_.get());
}

}  // namespace infini_train::data
