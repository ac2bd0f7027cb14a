#include "infini_train/data/token_file.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "infini_train/core/error.h"
#include "infini_train/data/utf8.h"
#include "infini_train/io/llmc_header.h"

namespace infini_train::data {
namespace {

using io::LlmcHeader;
using io::LlmcMagic;

LlmcHeader TokenHeader(size_t id_bytes) {
  if (id_bytes == sizeof(uint16_t)) return {.magic = LlmcMagic::kTokens16, .version = 1};
  return {.magic = LlmcMagic::kTokens32, .version = 7};
}

template <typename Id>
std::span<const Id> AsIds(std::string_view bytes) {
  return {reinterpret_cast<const Id*>(bytes.data()), bytes.size() / sizeof(Id)};
}

template <typename Id>
std::span<const Id> ReadLlmcIds(const io::MappedFile& file) {
  const LlmcHeader expected = TokenHeader(sizeof(Id));
  const LlmcHeader header = io::ReadLlmcHeader(file, expected.magic);
  INFINI_CHECK(header.version == expected.version, "{} is an llm.c token file of version {}; expected {}",
               file.path().string(), header.version, expected.version);
  const std::string_view body = file.bytes().substr(sizeof(header));
  const int64_t promised = int64_t{header.fields[0]} * int64_t{sizeof(Id)};
  INFINI_CHECK(std::ssize(body) == promised, "{} is {}: its header says {} tokens, but it holds {}",
               file.path().string(), std::ssize(body) < promised ? "truncated" : "damaged", header.fields[0],
               body.size() / sizeof(Id));
  return AsIds<Id>(body);
}

// Without a header any file would pass for ids, and train on nonsense. This catches the likely mistakes.
std::span<const uint16_t> ReadBareIds(const io::MappedFile& file) {
  constexpr size_t kMinEvidenceBytes = 128;
  const std::string name = file.path().string();
  const std::string_view head = file.bytes().substr(0, 4096);
  io::RejectLfsPointer(file.path(), head);
  for (const char* signature : {"\x1F\x8B\x08", "\x93NUMPY", "PK\x03\x04", "PAR1"}) {
    INFINI_CHECK(!head.starts_with(signature), "{} is a gzip, NumPy, zip or Parquet file, not a token file",
                 name);
  }
  if (head.size() >= kMinEvidenceBytes) {
    const bool has_control_bytes = std::ranges::any_of(head, [](uint8_t byte) { return byte < '\t'; });
    INFINI_CHECK(has_control_bytes || ValidUtf8Length(head) + 3 < head.size(),
                 "{} is text, not a token file; pass it with --input, or convert it with infini_tokenize",
                 name);
    const uint32_t largest_as_wide = std::ranges::max(AsIds<uint32_t>(head));
    INFINI_CHECK(largest_as_wide < 256 || largest_as_wide >= 1 << 18,
                 "{} seems to hold ids wider than 16 bits, which need an llm.c header", name);
  }
  INFINI_CHECK(file.bytes().size() % 2 == 0,
               "{} is truncated, or not a token file: it has an odd number of bytes", name);
  return AsIds<uint16_t>(file.bytes());
}

}  // namespace

TokenFile::TokenFile(const std::filesystem::path& path) : file_(path) {
  const std::optional<LlmcMagic> magic = io::FindLlmcMagic(file_.bytes());
  if (magic == LlmcMagic::kTokens32) {
    wide_ = ReadLlmcIds<uint32_t>(file_);
  } else {
    narrow_ = magic ? ReadLlmcIds<uint16_t>(file_) : ReadBareIds(file_);
  }
}

TokenFileWriter::TokenFileWriter(const std::filesystem::path& path, int64_t vocab_size)
    : file_(path), vocab_size_(vocab_size), id_bytes_(vocab_size <= 1 << 16 ? 2 : 4) {
  file_.Write(LlmcHeader().bytes());
}

void TokenFileWriter::Append(std::span<const int64_t> ids) {
  constexpr int64_t kMaxTokens = std::numeric_limits<int32_t>::max();
  constexpr size_t kFlushBytes = 1 << 20;
  size_ += std::ssize(ids);
  INFINI_CHECK(size_ <= kMaxTokens,
               "an llm.c token file holds at most {} tokens; split the input and write several", kMaxTokens);
  for (const int64_t id : ids)
    INFINI_CHECK(0 <= id && id < vocab_size_, "the id {} is outside the vocabulary of {}", id, vocab_size_);
  if (id_bytes_ == sizeof(uint16_t)) {
    pending_ += io::AsBytes(std::vector<uint16_t>(ids.begin(), ids.end()));
  } else {
    pending_ += io::AsBytes(std::vector<uint32_t>(ids.begin(), ids.end()));
  }
  if (pending_.size() >= kFlushBytes) {
    file_.Write(pending_);
    pending_.clear();
  }
}

void TokenFileWriter::Commit() {
  file_.Write(pending_);
  LlmcHeader header = TokenHeader(id_bytes_);
  header.fields[0] = static_cast<int32_t>(size_);
  file_.WriteAt(0, header.bytes());
  file_.Commit();
}

}  // namespace infini_train::data
