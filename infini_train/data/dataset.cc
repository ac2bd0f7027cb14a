#include "infini_train/data/dataset.h"

#include <deque>

#include "infini_train/core/error.h"
#include "infini_train/data/corpus.h"
#include "infini_train/data/packed_dataset.h"
#include "infini_train/data/stream_dataset.h"
#include "infini_train/data/token_file.h"

namespace infini_train::data {
namespace {

void CheckDatasetOptions(const DatasetOptions& options) {
  INFINI_CHECK(options.sequence_length > 0 && options.vocab_size > 0,
               "a dataset needs a positive sequence length and vocabulary size, got {} and {}",
               options.sequence_length, options.vocab_size);
}

}  // namespace

std::shared_ptr<const Dataset> OpenTokenFiles(const std::string& pattern, const DatasetOptions& options) {
  using Shards = StreamDataset<TokenFile>;
  CheckDatasetOptions(options);
  std::vector<Shards::Stream> shards;
  for (const std::filesystem::path& path : io::Glob(pattern)) shards.push_back({path, TokenFile(path)});
  return std::make_shared<Shards>(std::move(shards), options);
}

std::shared_ptr<const Dataset> OpenText(const std::string& pattern, const Tokenizer& tokenizer,
                                        const DatasetOptions& options) {
  using Text = StreamDataset<std::deque<uint32_t>>;  // A vector would need twice the memory while it grows.
  CheckDatasetOptions(options);
  std::vector<Text::Stream> text = {{.name = pattern}};
  std::deque<uint32_t>& text_ids = text[0].ids;
  auto rows = std::make_shared<PackedDataset>(pattern, options);
  TokenizeCorpus(
      io::Glob(pattern), tokenizer, {.chat_date = options.chat_date},
      {.on_text =
           [&](std::span<const int64_t> ids) { text_ids.insert(text_ids.end(), ids.begin(), ids.end()); },
       .on_row = [&](const Example& example) { rows->Add(example); }});
  if (rows->examples() == 0) return std::make_shared<Text>(std::move(text), options);
  INFINI_CHECK(text_ids.empty(), "{} matches both plain text and JSON rows; choose one kind", pattern);
  INFINI_CHECK(rows->size() > 0, "{} leaves nothing to train on: {}", pattern, rows->summary());
  return rows;
}

}  // namespace infini_train::data
