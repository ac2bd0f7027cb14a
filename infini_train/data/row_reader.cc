#include "infini_train/data/row_reader.h"

#include <algorithm>

#include "infini_train/core/error.h"
#include "infini_train/data/regex.h"
#include "infini_train/data/utf8.h"
#include "infini_train/io/json.h"

namespace infini_train::data {
namespace {

bool IsJsonSpace(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

}  // namespace

bool HoldsRows(const TextFile& file) {
  std::filesystem::path name = file.path();
  if (name.extension() == ".gz") name = name.stem();
  const std::filesystem::path extension = name.extension();
  if (extension == ".txt") return false;
  if (extension == ".jsonl" || extension == ".json" || extension == ".ndjson") return true;
  static const Regex first_key(R"(\A\s*\[?\s*\{\s*")");
  return first_key.Find(file.window(), 0).has_value();
}

void ForEachLine(TextFile& file, const std::function<void(std::string_view)>& use) {
  while (!file.window().empty() || file.Extend()) {
    const size_t end = file.window().find_first_of("\r\n");
    if (end == std::string_view::npos && file.Extend()) continue;
    const std::string_view line = file.window().substr(0, end);
    if (!StripWhitespace(line).empty()) use(line);
    file.Consume(std::min(line.size() + 1, file.window().size()));
  }
}

std::optional<Row> RowReader::Next() {
  if (!SkipToRow()) return std::nullopt;
  const size_t length = RowLength();
  Row row{std::string(file_->window().substr(0, length)), file_->line()};
  file_->Consume(length);
  return row;
}

bool RowReader::SkipToRow() {
  while (!file_->window().empty() || file_->Extend()) {
    const char c = file_->window()[0];
    if (c == '{') return true;
    if (file_->window().starts_with(kByteOrderMark)) {  // Left by joining files.
      file_->Consume(kByteOrderMark.size());
      continue;
    }
    const bool bracket = c == (in_array_ ? ']' : '[');
    INFINI_CHECK(bracket || c == ',' || IsJsonSpace(c),
                 "{}:{}: expected a row, which is a JSON object in braces", file_->path().string(),
                 file_->line());
    in_array_ ^= bracket;
    file_->Consume(1);
  }
  INFINI_CHECK(!in_array_, "{}:{}: the file is truncated: its array is never closed", file_->path().string(),
               file_->line());
  return false;
}

// A row ends at its closing brace. A broken one ends with its line, so that the parser blames that line and
// not the next, unless it is meant to span lines: it is in an array, or its first line is only the brace.
size_t RowReader::RowLength() {
  io::JsonNesting nesting;
  bool only_brace = true;
  bool spans_lines = in_array_;
  size_t length = 0;
  do {
    for (const char c : file_->window().substr(length)) {
      if (c == '\n') {
        spans_lines |= only_brace;
        if (!spans_lines || nesting.in_string()) return length;
      }
      only_brace &= length == 0 || IsJsonSpace(c);
      nesting.Feed(c);
      ++length;
      if (nesting.depth() == 0) return length;
    }
  } while (file_->Extend());
  return length;
}

}  // namespace infini_train::data
