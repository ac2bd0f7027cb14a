#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "infini_train/data/text_file.h"

namespace infini_train::data {

// The text of one JSON object, not yet parsed.
struct Row {
  std::string json;
  int64_t line = 0;
};

// Whether a file holds JSON rows rather than plain text: by its name, or else by how it starts.
bool HoldsRows(const TextFile& file);

// Consumes a file that holds an item on each line that is not blank. In `use`, `file.line()` is the item's.
void ForEachLine(TextFile& file, const std::function<void(std::string_view)>& use);

// Finds the rows of JSONL, or of a JSON array of any size, so that they can be parsed in parallel.
class RowReader {
 public:
  explicit RowReader(TextFile& file) : file_(&file) {}

  std::optional<Row> Next();

 private:
  bool SkipToRow();
  size_t RowLength();

  TextFile* file_;
  bool in_array_ = false;
};

}  // namespace infini_train::data
