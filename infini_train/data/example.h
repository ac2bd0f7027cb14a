#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace infini_train::data {

// The ids of a document or a conversation, and which of them the model learns to predict.
struct Example {
  std::vector<int64_t> ids;
  std::vector<bool> supervised;
  // Running text can go on in another sequence. An answer cannot, since it would lose its question.
  bool divisible = false;

  void Append(std::span<const int64_t> more, bool is_supervised) {
    ids.insert(ids.end(), more.begin(), more.end());
    supervised.resize(ids.size(), is_supervised);
  }
  void Append(int64_t id, bool is_supervised) { Append(std::span(&id, 1), is_supervised); }
};

}  // namespace infini_train::data
