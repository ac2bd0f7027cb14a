#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "infini_train/data/dataset.h"
#include "infini_train/data/example.h"

namespace infini_train::data {

// Examples packed side by side into sequences, with positions that restart at each. An example goes into the
// fullest sequence that has room for it, and what is left at the end is unsupervised padding.
class PackedDataset : public Dataset {
 public:
  PackedDataset(std::string name, const DatasetOptions& options);

  // Divides or truncates an example that is too long, and drops one that then has nothing to learn.
  void Add(const Example& example);

  int64_t examples() const { return examples_; }
  int64_t size() const override { return std::ssize(sequences_); }
  void AppendTo(Batch& batch, int64_t index) const override;
  std::string fingerprint() const override;
  std::string summary() const override;

 private:
  struct Token {
    uint32_t id : 31;
    uint32_t supervised : 1;
  };
  // Takes `length` places in a sequence, and one token more from `tokens_`: the last is only a target.
  struct Segment {
    int64_t first;
    int64_t length;
  };

  void Place(Segment segment);

  std::string name_;
  int64_t length_;
  int64_t vocab_size_;
  std::deque<Token> tokens_;
  std::vector<std::vector<Segment>> sequences_;
  std::multimap<int64_t, int64_t> sequences_by_room_;
  uint32_t checksum_ = 0;

  int64_t examples_ = 0;
  int64_t truncated_ = 0;
  int64_t dropped_by_truncation_ = 0;
  int64_t dropped_without_answer_ = 0;
  int64_t filled_ = 0;
  int64_t supervised_ = 0;
};

}  // namespace infini_train::data
