#include "infini_train/io/json.h"

#include <algorithm>
#include <cmath>
#include <string>

#include <nlohmann/json.hpp>

#include "infini_train/core/error.h"
#include "infini_train/io/file.h"

namespace infini_train::io {
namespace {

// Parsing is iterative, but copying, comparing and printing a value recurse.
constexpr int64_t kMaxJsonDepth = 200;
constexpr double kCountLimit = 0x1p53;

// Shows what a parser stumbled on, such as Python's NaN, a comment or a curly quote.
std::string ExcerptAt(std::string_view text, size_t offset) {
  constexpr size_t kExcerptBytes = 12;
  if (offset >= text.size()) return "";
  const std::string_view rest = text.substr(offset, kExcerptBytes);
  const nlohmann::json excerpt = rest.substr(0, std::max<size_t>(rest.find_first_of("\r\n"), 1));
  return ", at " + excerpt.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

nlohmann::json ReadJson(const std::filesystem::path& path) {
  const std::string text = ReadFile(path);
  RejectLfsPointer(path, text);
  INFINI_CHECK(!text.starts_with("\xFF\xFE") && !text.starts_with("\xFE\xFF"),
               "{} is UTF-16 text; save it as UTF-8", path.string());
  return ParseJson(text, path);
}

nlohmann::json ParseJson(std::string_view text, const std::filesystem::path& path, int64_t first_line) {
  const auto place = [&](size_t offset) {
    return fmt::format("{}:{}", path.string(), first_line + std::ranges::count(text.substr(0, offset), '\n'));
  };
  JsonNesting nesting;
  for (size_t i = 0; i < text.size(); ++i) {
    nesting.Feed(text[i]);
    INFINI_CHECK(nesting.depth() <= kMaxJsonDepth, "{}: JSON is nested more than {} levels deep", place(i),
                 kMaxJsonDepth);
  }
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::parse_error& error) {
    Fail("{}: invalid JSON: {}{}", place(error.byte - 1), JsonErrorReason(error),
         ExcerptAt(text, error.byte - 1));
  } catch (const nlohmann::json::out_of_range& error) {
    Fail("{}: invalid JSON: {}", place(0), JsonErrorReason(error));
  }
}

const nlohmann::json& Field(const nlohmann::json& object, std::string_view key) {
  static const nlohmann::json null;
  const auto found = object.find(std::string(key));
  return found == object.end() ? null : *found;
}

std::optional<int64_t> AsCount(const nlohmann::json& value) {
  const double number = value.is_number() ? value.get<double>() : -1;
  if (number < 0 || number >= kCountLimit || number != std::trunc(number)) return std::nullopt;
  return static_cast<int64_t>(number);
}

std::optional<Shape> AsShape(const nlohmann::json& list) {
  if (!list.is_array() || std::ssize(list) > kMaxRank) return std::nullopt;
  Shape shape;
  double product = 1;
  for (const nlohmann::json& value : list) {
    const std::optional<int64_t> size = AsCount(value);
    if (!size) return std::nullopt;
    shape.push_back(*size);
    product *= std::max<int64_t>(*size, 1);
  }
  return product < kCountLimit ? std::optional(shape) : std::nullopt;
}

std::string_view JsonErrorReason(const std::exception& error) {
  std::string_view reason = error.what();
  reason = reason.substr(0, reason.find("; last read"));  // What follows may be huge, or not text.
  for (const std::string_view lead_in : {"] ", " - "}) {
    if (const size_t at = reason.find(lead_in); at != reason.npos) reason.remove_prefix(at + lead_in.size());
  }
  return reason;
}

}  // namespace infini_train::io
