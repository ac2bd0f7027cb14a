#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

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
  struct RankedMerge {
    int32_t rank;
    int32_t result;
  };
  struct WordHash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  void MergeBytes(std::string_view word, std::vector<int64_t>& ids) const;

  std::array<int32_t, 256> byte_ids_;
  std::unordered_map<uint64_t, RankedMerge> merges_;
  // Words known to end as one token. That is most words, so no other cache is needed.
  std::unordered_map<std::string, int32_t, WordHash, std::equal_to<>> whole_words_;
};

}  // namespace infini_train::data
