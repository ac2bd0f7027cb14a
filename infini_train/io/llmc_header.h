#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "infini_train/io/file.h"

namespace infini_train::io {

// What a file of llm.c holds, by its first four bytes.
enum class LlmcMagic : int32_t {
  kTokens16 = 20240520,
  kTokens32 = 20240801,
  kTokenizer = 20240328,
  kGpt2 = 20240326,
  kLlama3 = 20240803,
};

// The 256 little-endian int32 that start each of llm.c's files.
struct LlmcHeader {
  LlmcMagic magic{};
  int32_t version = 0;
  std::array<int32_t, 254> fields{};

  std::string_view bytes() const { return {reinterpret_cast<const char*>(this), sizeof(*this)}; }
};

// Empty unless `bytes` start with one of the magic numbers above.
std::optional<LlmcMagic> FindLlmcMagic(std::string_view bytes);

// Throws unless the file has a whole header with this magic number, and says what it is instead. The body
// starts at sizeof(LlmcHeader).
LlmcHeader ReadLlmcHeader(const MappedFile& file, LlmcMagic magic);

}  // namespace infini_train::io
