#include "infini_train/data/utf8.h"

#include <algorithm>
#include <cstdlib>
#include <memory>

#include <utf8proc.h>

#include "infini_train/core/error.h"

namespace infini_train::data {
namespace {

bool IsAscii(char byte) { return static_cast<uint8_t>(byte) < 0x80; }

const uint8_t* Unsigned(std::string_view bytes) { return reinterpret_cast<const uint8_t*>(bytes.data()); }

bool IsWhitespace(char32_t character) {
  const utf8proc_property_t* property = utf8proc_get_property(character);
  return property->category == UTF8PROC_CATEGORY_ZS || property->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
         property->bidi_class == UTF8PROC_BIDI_CLASS_B || property->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

}  // namespace

size_t ValidUtf8Length(std::string_view bytes) {
  size_t length = 0;
  while (length < bytes.size()) {
    int32_t character = 0;
    const ssize_t step = IsAscii(bytes[length])
                             ? 1
                             : utf8proc_iterate(Unsigned(bytes) + length, bytes.size() - length, &character);
    if (step < 0) break;
    length += step;
  }
  return length;
}

void CheckUtf8(std::string_view text) {
  const size_t valid = ValidUtf8Length(text);
  INFINI_CHECK(valid == text.size(), "the text is not valid UTF-8: byte {} is {:#04x}", valid + 1,
               static_cast<uint8_t>(text[valid]));
}

size_t PartialCharacterLength(std::string_view bytes) {
  for (size_t length = std::min<size_t>(bytes.size(), 3); length > 0; --length) {
    // Each lead byte accepts at least one end of the range of continuation bytes.
    for (const char* ending : {"\x80\x80\x80", "\xBF\xBF\xBF"}) {
      if (ValidUtf8Length(std::string(bytes.substr(0, length)) + ending) > length) return length;
    }
  }
  return 0;
}

size_t NextCharacterStart(std::string_view text, size_t offset) {
  while (offset < text.size() && (text[offset] & 0xC0) == 0x80) ++offset;
  return std::min(offset, text.size());
}

char32_t PopCharacter(std::string_view& text) {
  int32_t character = 0;
  text.remove_prefix(utf8proc_iterate(Unsigned(text), text.size(), &character));
  return character;
}

std::string Compose(std::string_view text) {
  if (std::ranges::all_of(text, IsAscii)) return std::string(text);
  uint8_t* composed = nullptr;
  const ssize_t size = utf8proc_map(Unsigned(text), text.size(), &composed, UTF8PROC_COMPOSE);
  INFINI_CHECK(size >= 0, "cannot normalize text: {}", utf8proc_errmsg(size));
  const std::unique_ptr<uint8_t, void (*)(void*)> release(composed, std::free);
  return {reinterpret_cast<const char*>(composed), static_cast<size_t>(size)};
}

std::string_view StripWhitespace(std::string_view text) {
  CheckUtf8(text);
  std::string_view kept;
  while (!text.empty()) {
    const char* start = kept.empty() ? text.data() : kept.data();
    if (!IsWhitespace(PopCharacter(text))) kept = std::string_view(start, text.data());
  }
  return kept;
}

}  // namespace infini_train::data
