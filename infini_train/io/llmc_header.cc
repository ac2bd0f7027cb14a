#include "infini_train/io/llmc_header.h"

#include <bit>
#include <cstring>

#include "infini_train/core/error.h"

namespace infini_train::io {
namespace {

static_assert(sizeof(LlmcHeader) == 1024 && std::endian::native == std::endian::little);

// Empty for a number that llm.c does not use.
std::string_view LlmcFileKind(LlmcMagic magic) {
  switch (magic) {
    case LlmcMagic::kTokens16:
    case LlmcMagic::kTokens32:
      return "token";
    case LlmcMagic::kTokenizer:
      return "tokenizer";
    case LlmcMagic::kGpt2:
      return "GPT-2 weights";
    case LlmcMagic::kLlama3:
      return "LLaMA 3 weights";
  }
  return {};
}

}  // namespace

std::optional<LlmcMagic> FindLlmcMagic(std::string_view bytes) {
  LlmcMagic magic{};
  bytes.copy(reinterpret_cast<char*>(&magic), sizeof(magic));
  if (LlmcFileKind(magic).empty()) return std::nullopt;
  return magic;
}

LlmcHeader ReadLlmcHeader(const MappedFile& file, LlmcMagic magic) {
  const std::string name = file.path().string();
  RejectLfsPointer(file.path(), file.bytes());
  const std::optional<LlmcMagic> found = FindLlmcMagic(file.bytes());
  INFINI_CHECK(found, "{} is not an llm.c {} file: it does not start with the magic number {}", name,
               LlmcFileKind(magic), static_cast<int32_t>(magic));
  INFINI_CHECK(found == magic, "{} is an llm.c {} file, not a {} file", name, LlmcFileKind(*found),
               LlmcFileKind(magic));
  INFINI_CHECK(file.bytes().size() >= sizeof(LlmcHeader), "{} is truncated: it ends inside its header", name);
  LlmcHeader header;
  std::memcpy(&header, file.bytes().data(), sizeof(header));
  return header;
}

}  // namespace infini_train::io
