#include "infini_train/data/regex.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "infini_train/core/error.h"

namespace infini_train::data {
namespace {

// PCRE2's \s includes U+180E, which Unicode and Hugging Face no longer count as white space.
std::string SpellOutWhitespace(std::string_view pattern) {
  const std::string members = R"(\t-\r\x{85}\p{Z})";
  std::string result;
  bool in_class = false;
  while (!pattern.empty()) {
    const std::string_view atom = pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
    pattern.remove_prefix(atom.size());
    if (atom == "[" || atom == "]") in_class = atom == "[";
    if (atom == "\\s") {
      result += in_class ? members : "[" + members + "]";
    } else if (atom == "\\S" && !in_class) {
      result += "[^" + members + "]";
    } else {
      result += atom;
    }
  }
  return result;
}

std::string Pcre2Message(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

struct MatchScratch {
  ~MatchScratch() {
    pcre2_match_data_free(data);
    pcre2_match_context_free(context);
  }

  pcre2_match_data* data = pcre2_match_data_create(1, nullptr);
  pcre2_match_context* context = pcre2_match_context_create(nullptr);
  const size_t* bounds = pcre2_get_ovector_pointer(data);
};

}  // namespace

Regex::Regex(std::string_view pattern) {
  const std::string source = SpellOutWhitespace(pattern);
  int error = 0;
  size_t offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                            PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                            &offset, nullptr),
              pcre2_code_free);
  INFINI_CHECK(code_, "the pattern {} is not supported: {}", pattern, Pcre2Message(error));
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // Where this fails, matching is only slower.
}

std::optional<std::string_view> Regex::Find(std::string_view text, size_t from) const {
  if (from == text.size()) return std::nullopt;
  thread_local const MatchScratch scratch;
  // Sound patterns take a few steps for each byte; one that backtracks without end is stopped.
  pcre2_set_match_limit(scratch.context, std::min<size_t>(100'000 + 64 * (text.size() - from), UINT32_MAX));
  const int status = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                                 PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, scratch.data, scratch.context);
  if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
  INFINI_CHECK(status >= 0, "cannot split the text into words: {}", Pcre2Message(status));
  return text.substr(scratch.bounds[0], scratch.bounds[1] - scratch.bounds[0]);
}

}  // namespace infini_train::data
