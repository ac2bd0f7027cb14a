#pragma once

#include <memory>
#include <optional>
#include <string_view>

struct pcre2_real_code_8;

namespace infini_train::data {

// A Unicode regular expression as tokenizer.json writes them, compiled to machine code by PCRE2.
class Regex {
 public:
  explicit Regex(std::string_view pattern);

  // The first non-empty match that starts at or after `from`, as a part of `text`. The text must be valid
  // UTF-8, and `from` the start of a character.
  std::optional<std::string_view> Find(std::string_view text, size_t from) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace infini_train::data
