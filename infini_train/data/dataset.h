#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "infini_train/data/batch.h"
#include "infini_train/data/chat_template.h"
#include "infini_train/data/tokenizer.h"

namespace infini_train::data {

struct DatasetOptions {
  int64_t sequence_length = 0;
  // The model's; an id at or above it is an error.
  int64_t vocab_size = 0;
  // LLaMA 3.2 writes the date into every chat, so a run that resumes on another day passes its first day's.
  std::string chat_date = Today();
};

// A fixed list of at least one sequence, each with at least one supervised token. Threads may share one.
class Dataset {
 public:
  virtual ~Dataset() = default;

  // The number of sequences.
  virtual int64_t size() const = 0;
  // Adds sequence `index` to the batch as a new row.
  virtual void AppendTo(Batch& batch, int64_t index) const = 0;
  // A short string that changes with the sequences, but not with the names of the files.
  virtual std::string fingerprint() const = 0;
  // One line for the log: what was read, and what was truncated or dropped.
  virtual std::string summary() const = 0;
};

// Maps the llm.c or nanoGPT token files that match `pattern`. Sequence i of a file is its tokens
// [i*T, i*T+T], and the files follow each other in name order.
std::shared_ptr<const Dataset> OpenTokenFiles(const std::string& pattern, const DatasetOptions& options);

// Tokenizes the files that match `pattern` into memory. Plain text is one stream, cut like a token file. The
// rows of JSONL and JSON files are examples, packed into sequences with Batch::positions set.
std::shared_ptr<const Dataset> OpenText(const std::string& pattern, const Tokenizer& tokenizer,
                                        const DatasetOptions& options);

}  // namespace infini_train::data
