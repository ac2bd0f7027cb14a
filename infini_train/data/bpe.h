#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "infini_train/data/hash_index.h"

namespace infini_train::data {

// Byte-pair encoding of one word: starting from its bytes, the adjacent pair whose merge has the lowest rank
// is joined until no pair has one.
class Bpe {
 public:
  struct Merge {
    int32_t left;
    int32_t right;
    int32_t result;
  };

  // `tokens` has the bytes of each id, and is empty where encoding never gives that id. `merges` is in order
  // of rank. With `ignore_merges`, a word that is itself a token is never taken apart.
  Bpe(const std::vector<std::string>& tokens, const std::vector<Merge>& merges, bool ignore_merges);

  // Appends the word's ids, in O(n log n) time. Like Hugging Face, it leaves out a byte that has no token.
  void Encode(std::string_view word, std::vector<int64_t>& ids) const;

  bool has_every_byte() const;

 private:
  // HashIndex::kAbsent for a pair that has no merge.
  int32_t RankOf(int32_t left, int32_t right) const;
  void MergeBytes(std::string_view word, std::vector<int64_t>& ids) const;

  std::vector<std::string> tokens_;
  std::vector<Merge> merges_;
  std::array<int32_t, 256> byte_ids_;
  HashIndex ranks_;
  // The ids of words known to end as one token. That is most words, so no other cache is needed.
  HashIndex whole_words_;
};

}  // namespace infini_train::data
