#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>

#include "infini_train/data/example.h"
#include "infini_train/data/row_encoder.h"
#include "infini_train/data/tokenizer.h"

namespace infini_train::data {

// Receives a corpus in order, on the calling thread.
struct CorpusSink {
  // The next ids of a plain text file.
  std::function<void(std::span<const int64_t>)> on_text;
  // The next row of a JSONL or JSON file.
  std::function<void(const Example&)> on_row;
};

// Tokenizes files on all threads and in bounded memory. A text file is one document, unless it is empty.
void TokenizeCorpus(std::span<const std::filesystem::path> paths, const Tokenizer& tokenizer,
                    const EncodeOptions& options, const CorpusSink& sink);

}  // namespace infini_train::data
