#include "infini_train/data/corpus.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "infini_train/core/error.h"
#include "infini_train/data/parallel_map.h"
#include "infini_train/data/row_reader.h"
#include "infini_train/data/text_file.h"
#include "infini_train/io/json.h"

namespace infini_train::data {
namespace {

void TokenizePlainText(TextFile& file, const Tokenizer& tokenizer, const RowEncoder& encoder,
                       const CorpusSink& sink) {
  constexpr size_t kCutSearchBytes = 1 << 20;
  if (file.window().empty()) return;
  sink.on_text(encoder.opening());
  while (file.Extend()) {
    const std::string_view text = file.window();
    const size_t cut = tokenizer.FindCut(text, text.size() - std::min(text.size(), kCutSearchBytes));
    if (cut == text.npos) continue;
    sink.on_text(tokenizer.Encode(text.substr(0, cut)));
    file.Consume(cut);
  }
  sink.on_text(tokenizer.Encode(file.window()));
  sink.on_text(encoder.closing());
}

std::vector<Row> ReadRowGroup(RowReader& reader) {
  constexpr size_t kGroupBytes = 4 << 20;
  constexpr size_t kGroupRows = 4096;
  std::vector<Row> rows;
  for (size_t bytes = 0; bytes < kGroupBytes && rows.size() < kGroupRows; bytes += rows.back().json.size()) {
    std::optional<Row> row = reader.Next();
    if (!row) break;
    rows.push_back(std::move(*row));
  }
  return rows;
}

void TokenizeRows(TextFile& file, const RowEncoder& encoder, const CorpusSink& sink) {
  const auto encode = [&](const Row& row) {
    const nlohmann::json fields = io::ParseJson(row.json, file.path(), row.line);
    try {
      return encoder.Encode(fields);
    } catch (const Error& error) {
      Fail("{}:{}: {}", file.path().string(), row.line, error.what());
    }
  };
  RowReader reader(file);
  for (auto rows = ReadRowGroup(reader); !rows.empty(); rows = ReadRowGroup(reader)) {
    for (const Example& example : ParallelMap(rows, encode)) sink.on_row(example);
  }
}

}  // namespace

void TokenizeCorpus(std::span<const std::filesystem::path> paths, const Tokenizer& tokenizer,
                    const EncodeOptions& options, const CorpusSink& sink) {
  const RowEncoder encoder(tokenizer, options);
  for (const std::filesystem::path& path : paths) {
    TextFile file(path);
    if (HoldsRows(file)) {
      TokenizeRows(file, encoder, sink);
    } else {
      TokenizePlainText(file, tokenizer, encoder, sink);
    }
  }
}

}  // namespace infini_train::data
