#include "infini_train/data/corpus.h"

#include <future>
#include <optional>
#include <utility>

#include <glog/logging.h>
#include <nlohmann/json.hpp>

#include "infini_train/core/error.h"
#include "infini_train/core/progress.h"
#include "infini_train/data/parallel_map.h"
#include "infini_train/data/row_reader.h"
#include "infini_train/data/text_file.h"
#include "infini_train/io/json.h"

namespace infini_train::data {
namespace {

namespace fs = std::filesystem;

// What one thread encodes: a row, or a stretch of a text file.
struct Passage {
  const fs::path* path;
  std::string text;
  std::optional<int64_t> row_line;
  bool opens_text = false;
  bool closes_text = false;
};

// 0 if one of them is a pipe.
int64_t TotalBytes(std::span<const fs::path> paths) {
  int64_t total = 0;
  for (const fs::path& path : paths) {
    std::error_code has_no_size;
    total += static_cast<int64_t>(file_size(path, has_no_size));
    if (has_no_size) return 0;
  }
  return total;
}

// Cuts files into passages. A group of them may span files, so that small files keep all threads busy too.
class PassageReader {
 public:
  PassageReader(std::span<const fs::path> paths, const Tokenizer& tokenizer)
      : paths_(paths), tokenizer_(&tokenizer), meter_("tokenizing", TotalBytes(paths)) {}

  // Empty at the end.
  std::vector<Passage> NextGroup() {
    constexpr size_t kGroupBytes = 4 << 20;
    constexpr size_t kGroupPassages = 4096;
    std::vector<Passage> group;
    for (size_t bytes = 0; !paths_.empty() && bytes < kGroupBytes && group.size() < kGroupPassages;) {
      if (!file_) Open();
      std::optional<Passage> passage = rows_ ? NextRow() : NextStretch();
      if (!passage) {
        Close();
        continue;
      }
      bytes += passage->text.size();
      group.push_back(*std::move(passage));
    }
    const int64_t read = bytes_read();
    meter_.Advance(read - std::exchange(bytes_reported_, read));
    return group;
  }

 private:
  void Open() {
    file_.emplace(paths_[0]);
    if (HoldsRows(*file_)) rows_.emplace(*file_);
    // Hugging Face's tokenizers keep it too.
    if (!rows_ && file_->window().find('\r') != std::string_view::npos) {
      LOG_FIRST_N(INFO, 1) << "note: " << paths_[0].string()
                           << " has CR in its line ends, and each is tokenized";
    }
    at_start_ = true;
  }

  void Close() {
    bytes_closed_ = bytes_read();
    rows_.reset();
    file_.reset();
    paths_ = paths_.subspan(1);
  }

  std::optional<Passage> NextRow() {
    std::optional<Row> row = rows_->Next();
    if (!row) return std::nullopt;
    return Passage{.path = paths_.data(), .text = std::move(row->json), .row_line = row->line};
  }

  // The window empties only with the last stretch, since some text follows every cut.
  std::optional<Passage> NextStretch() {
    if (file_->window().empty()) return std::nullopt;
    size_t cut = 0;
    do {
      cut = tokenizer_->FindCut(file_->window(), Tokenizer::kChunkBytes);
    } while (cut >= file_->window().size() && file_->Extend());
    Passage passage{.path = paths_.data(),
                    .text = std::string(file_->window().substr(0, cut)),
                    .opens_text = std::exchange(at_start_, false),
                    .closes_text = cut >= file_->window().size()};
    file_->Consume(passage.text.size());
    return passage;
  }

  int64_t bytes_read() const { return bytes_closed_ + (file_ ? file_->bytes_read() : 0); }

  std::span<const fs::path> paths_;  // The open one, and those after it.
  const Tokenizer* tokenizer_;
  std::optional<TextFile> file_;
  std::optional<RowReader> rows_;
  bool at_start_ = false;

  ProgressMeter meter_;
  int64_t bytes_closed_ = 0;
  int64_t bytes_reported_ = 0;
};

Example EncodeRow(const Passage& row, const RowEncoder& encoder) {
  const nlohmann::json fields = io::ParseJson(row.text, *row.path, *row.row_line);
  try {
    return encoder.Encode(fields);
  } catch (const Error& error) {
    Fail("{}:{}: {}", row.path->string(), *row.row_line, error.what());
  }
}

}  // namespace

void TokenizeCorpus(std::span<const fs::path> paths, const Tokenizer& tokenizer, const EncodeOptions& options,
                    const CorpusSink& sink) {
  const RowEncoder encoder(tokenizer, options);
  const auto encode = [&](const Passage& passage) {
    return passage.row_line ? EncodeRow(passage, encoder) : Example{.ids = tokenizer.Encode(passage.text)};
  };
  PassageReader reader(paths, tokenizer);
  for (std::vector<Passage> group = reader.NextGroup(); !group.empty();) {
    auto next_group = std::async(std::launch::async, [&] { return reader.NextGroup(); });
    const std::vector<Example> examples = ParallelMap(group, encode);
    for (size_t i = 0; i < group.size(); ++i) {
      if (group[i].opens_text) sink.on_text(encoder.opening());
      group[i].row_line ? sink.on_row(examples[i]) : sink.on_text(examples[i].ids);
      if (group[i].closes_text) sink.on_text(encoder.closing());
    }
    group = next_group.get();
  }
}

}  // namespace infini_train::data
