#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "infini_train/core/error.h"
#include "infini_train/data/checksum.h"
#include "infini_train/data/dataset.h"
#include "infini_train/io/file.h"

namespace infini_train::data {

// Cuts unbroken streams of tokens into sequences: number i of a stream is its tokens [i*T, i*T+T]. `Ids` has
// size() and operator[].
template <typename Ids>
class StreamDataset : public Dataset {
 public:
  struct Stream {
    std::string name;
    Ids ids;
  };

  StreamDataset(std::vector<Stream> streams, const DatasetOptions& options)
      : streams_(std::move(streams)), length_(options.sequence_length), vocab_size_(options.vocab_size) {
    for (const Stream& stream : streams_) {
      const int64_t count = std::ssize(stream.ids);
      INFINI_CHECK(count > length_, "{} is too short: it has {} tokens, and one sequence of {} needs {}",
                   stream.name, count, length_, length_ + 1);
      first_sequences_.push_back(first_sequences_.back() + (count - 1) / length_);
      tokens_ += count;
      const int64_t checked = std::min(count, kCheckedOnOpening / std::ssize(streams_));
      for (int64_t index = 0; index < checked; ++index) IdAt(stream, index);
    }
  }

  int64_t size() const override { return first_sequences_.back(); }

  void AppendTo(Batch& batch, int64_t index) const override {
    const auto first = std::ranges::upper_bound(first_sequences_, index) - 1;
    const Stream& stream = streams_.at(first - first_sequences_.begin());
    const int64_t start = (index - *first) * length_;
    for (int64_t i = start; i < start + length_; ++i) {
      batch.inputs.push_back(IdAt(stream, i));
      batch.targets.push_back(IdAt(stream, i + 1));
    }
    batch.rows += 1;
    batch.length = length_;
    batch.supervised_tokens += length_;
  }

  // The sizes, and sequences from all over the data: reading all of it could take hours.
  std::string fingerprint() const override {
    constexpr int64_t kSamples = 256;
    Batch samples;
    const int64_t count = std::min(size(), kSamples);
    for (int64_t i = 1; i <= count; ++i) AppendTo(samples, i * size() / count - 1);
    const uint32_t checksum = Checksum(io::AsBytes(samples.inputs), Checksum(io::AsBytes(first_sequences_)));
    return fmt::format("{}x{}-{:08x}", size(), length_, checksum);
  }

  std::string summary() const override {
    const std::string shards = streams_.size() > 1 ? fmt::format(" in {} files", streams_.size()) : "";
    return fmt::format("{} tokens{}, {} sequences of {}", tokens_, shards, size(), length_);
  }

 private:
  // Enough to catch the wrong tokenizer before the first step. The rest is checked as it is read.
  static constexpr int64_t kCheckedOnOpening = 1 << 25;

  int64_t IdAt(const Stream& stream, int64_t index) const {
    const int64_t id = stream.ids[index];
    INFINI_CHECK(
        id < vocab_size_,
        "{}: token {} has the id {}, outside the model's vocabulary of {}; is the tokenizer the model's?",
        stream.name, index, id, vocab_size_);
    return id;
  }

  std::vector<Stream> streams_;
  int64_t length_;
  int64_t vocab_size_;
  std::vector<int64_t> first_sequences_ = {0};  // Of each stream, and then the total.
  int64_t tokens_ = 0;
};

}  // namespace infini_train::data
