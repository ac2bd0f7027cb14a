#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "infini_train/data/bpe.h"
#include "infini_train/data/regex.h"
#include "infini_train/data/tokenizer.h"

namespace infini_train::data {

// Tokens added after training, such as Qwen3's <think>, which are matched whole before any merging.
class AddedTokens {
 public:
  using Token = std::pair<const std::string, int64_t>;  // Its text and id.

  void Add(const Token& token);
  // Where the first token in `text` starts, and the longest one there; or the text's size and null.
  std::pair<size_t, const Token*> Find(std::string_view text) const;

 private:
  std::map<std::string, int64_t, std::less<>> ids_;
  // Models for speech add tens of thousands that start alike, but in few lengths.
  std::vector<std::set<size_t, std::greater<>>> lengths_by_first_byte_{256};
};

struct ComposeStep {};
struct PrefixSpaceStep {};

// A step on the way from text to words, applied to each piece that the step before it leaves. A Regex cuts
// around each of its matches.
using SplitStep = std::variant<AddedTokens, ComposeStep, PrefixSpaceStep, Regex>;

class BpeTokenizer : public Tokenizer {
 public:
  BpeTokenizer(Vocabulary vocabulary, std::vector<SplitStep> steps, Bpe bpe)
      : Tokenizer(std::move(vocabulary)), steps_(std::move(steps)), bpe_(std::move(bpe)) {}

 private:
  std::vector<int64_t> EncodeChunk(std::string_view text) const override;
  void EncodePiece(std::string_view text, size_t step, std::vector<int64_t>& ids) const;

  std::vector<SplitStep> steps_;
  Bpe bpe_;
};

}  // namespace infini_train::data
