#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

#include "infini_train/core/shape.h"

namespace infini_train::io {

// Errors name the file and the line. Include <nlohmann/json.hpp> to use the result.
nlohmann::json ReadJson(const std::filesystem::path& path);

// Parses `text`, which starts on `first_line` of the file at `path`.
nlohmann::json ParseJson(std::string_view text, const std::filesystem::path& path, int64_t first_line = 1);

// `object[key]`; null where the key is absent or `object` is not an object.
const nlohmann::json& Field(const nlohmann::json& object, std::string_view key);

// A whole number in [0, 2^53), which leaves room for sums. nlohmann's own conversion lets 2.5 and 1e300 by.
std::optional<int64_t> AsCount(const nlohmann::json& value);
// A list of counts whose product, zeros aside, is a count too. So its strides and bytes cannot overflow.
std::optional<Shape> AsShape(const nlohmann::json& list);

// The message of one of nlohmann's exceptions, without its error code and position.
std::string_view JsonErrorReason(const std::exception& error);

// Follows the brackets of JSON text, a character at a time, without parsing it.
class JsonNesting {
 public:
  void Feed(char c) {
    if (escaped_) {
      escaped_ = false;
    } else if (c == '"') {
      in_string_ = !in_string_;
    } else if (in_string_) {
      escaped_ = c == '\\';
    } else {
      depth_ += (c == '{' || c == '[') - (c == '}' || c == ']');
    }
  }

  int64_t depth() const { return depth_; }
  bool in_string() const { return in_string_; }

 private:
  int64_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace infini_train::io
