#pragma once

#include <string>
#include <string_view>

namespace infini_train::data {

// The length of the longest prefix that is valid UTF-8.
size_t ValidUtf8Length(std::string_view bytes);
void CheckUtf8(std::string_view text);

// The length of the longest prefix that more bytes could turn into one character.
size_t PartialCharacterLength(std::string_view bytes);

// The first offset at or after `offset` that is not inside a character; at most the text's size.
size_t NextCharacterStart(std::string_view text, size_t offset);

// Removes and returns the first character of non-empty, valid text.
char32_t PopCharacter(std::string_view& text);

// Unicode's composed normal form, NFC.
std::string Compose(std::string_view text);

// Drops what Python's str.strip drops from both ends.
std::string_view StripWhitespace(std::string_view text);

}  // namespace infini_train::data
