#include "infini_train/data/packed_dataset.h"

#include <algorithm>
#include <utility>

#include "infini_train/core/error.h"
#include "infini_train/data/checksum.h"
#include "infini_train/io/file.h"

namespace infini_train::data {
namespace {

// The index of the last supervised token up to `limit`, or 0 if there is none: nothing predicts token 0.
int64_t LastTarget(const Example& example, int64_t limit) {
  int64_t index = std::min<int64_t>(limit, std::ssize(example.ids) - 1);
  while (index > 0 && !example.supervised[index]) --index;
  return std::max<int64_t>(index, 0);
}

}  // namespace

PackedDataset::PackedDataset(std::string name, const DatasetOptions& options)
    : name_(std::move(name)), length_(options.sequence_length), vocab_size_(options.vocab_size) {}

void PackedDataset::Add(const Example& example) {
  ++examples_;
  // Tokens after the last target cannot change the loss, so they take no room.
  const int64_t whole = LastTarget(example, std::ssize(example.ids));
  const int64_t kept = example.divisible ? whole : LastTarget(example, length_);
  if (kept == 0) {
    ++(whole == 0 ? dropped_without_answer_ : dropped_by_truncation_);
    return;
  }
  truncated_ += kept < whole;

  std::vector<Token> tokens(kept + 1);
  for (int64_t i = 0; i <= kept; ++i) {
    INFINI_CHECK(
        example.ids[i] < vocab_size_,
        "{}: row {} has the id {}, outside the model's vocabulary of {}; is the tokenizer the model's?",
        name_, examples_, example.ids[i], vocab_size_);
    const bool supervised = i > 0 && example.supervised[i];
    tokens[i] = {static_cast<uint32_t>(example.ids[i]), supervised};
    supervised_ += supervised;
  }
  checksum_ = Checksum(io::AsBytes(tokens), checksum_);
  const int64_t first = std::ssize(tokens_);
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  for (int64_t done = 0; done < kept; done += length_) Place({first + done, std::min(length_, kept - done)});
}

void PackedDataset::Place(Segment segment) {
  auto fit = sequences_by_room_.lower_bound(segment.length);
  if (fit == sequences_by_room_.end()) {
    fit = sequences_by_room_.emplace(length_, size());
    sequences_.emplace_back();
  }
  const auto [room, index] = *fit;
  sequences_by_room_.erase(fit);
  if (room > segment.length) sequences_by_room_.emplace(room - segment.length, index);
  sequences_[index].push_back(segment);
  filled_ += segment.length;
}

void PackedDataset::AppendTo(Batch& batch, int64_t index) const {
  const auto append = [&](int64_t input, int64_t target, int64_t position) {
    batch.inputs.push_back(input);
    batch.targets.push_back(target);
    batch.positions.push_back(position);
    batch.supervised_tokens += target != kNoTarget;
  };
  int64_t padding = length_;
  for (const Segment& segment : sequences_.at(index)) {
    for (int64_t position = 0; position < segment.length; ++position) {
      const Token next = tokens_[segment.first + position + 1];
      append(tokens_[segment.first + position].id, next.supervised ? next.id : kNoTarget, position);
    }
    padding -= segment.length;
  }
  for (int64_t position = 0; position < padding; ++position) append(0, kNoTarget, position);
  batch.rows += 1;
  batch.length = length_;
}

std::string PackedDataset::fingerprint() const {
  return fmt::format("{}x{}-{:08x}", size(), length_, checksum_);
}

std::string PackedDataset::summary() const {
  std::string line = fmt::format("{} examples", examples_);
  if (size() > 0) {
    line += fmt::format(", {} supervised tokens, {} sequences of {} ({}% padding)", supervised_, size(),
                        length_, 100 - 100 * filled_ / (size() * length_));
  }
  if (truncated_ > 0) line += fmt::format("; {} truncated", truncated_);
  if (dropped_by_truncation_ > 0) {
    line += fmt::format("; {} dropped because the answer starts after {} tokens (raise --sequence_length)",
                        dropped_by_truncation_, length_);
  }
  if (dropped_without_answer_ > 0) {
    line += fmt::format("; {} dropped for having no answer or text", dropped_without_answer_);
  }
  return line;
}

}  // namespace infini_train::data
