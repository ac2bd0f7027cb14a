#include "infini_train/data/utf8.h"

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <vector>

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

// utf8proc_map does all this, but takes quadratic time to order a long run of combining marks.
std::string Compose(std::string_view text) {
  constexpr auto kNfc = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  if (std::ranges::all_of(text, IsAscii)) return std::string(text);
  std::vector<int32_t> characters;
  std::multimap<int, int32_t> marks;  // By combining class, and then as they came.
  const auto flush_marks = [&] {
    for (const auto& [combining_class, mark] : marks) characters.push_back(mark);
    marks.clear();
  };
  while (!text.empty()) {
    std::array<int32_t, 4> parts{};  // No canonical decomposition is longer.
    const ssize_t count =
        utf8proc_decompose_char(PopCharacter(text), parts.data(), parts.size(), kNfc, nullptr);
    for (const int32_t part : std::span(parts).first(count)) {
      if (const int combining_class = utf8proc_get_property(part)->combining_class) {
        marks.emplace(combining_class, part);
      } else {
        flush_marks();
        characters.push_back(part);
      }
    }
  }
  flush_marks();
  characters.push_back(0);  // utf8proc_reencode writes UTF-8 in place, and a NUL after it.
  const ssize_t size = utf8proc_reencode(characters.data(), std::ssize(characters) - 1, kNfc);
  return {reinterpret_cast<const char*>(characters.data()), static_cast<size_t>(size)};
}

std::string_view StripWhitespace(std::string_view text) {
  CheckUtf8(text);
  size_t begin = text.size();
  size_t end = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t start = text.size() - rest.size();
    if (IsWhitespace(PopCharacter(rest))) continue;
    begin = std::min(begin, start);
    end = text.size() - rest.size();
  }
  return text.substr(0, end).substr(std::min(begin, end));
}

}  // namespace infini_train::data
