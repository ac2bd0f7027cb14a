#include "infini_train/data/bpe_tokenizer.h"

#include <algorithm>
#include <utility>

#include "infini_train/data/utf8.h"

namespace infini_train::data {

void AddedTokens::Add(Token token) {
  std::vector<Token>& bucket = by_first_byte_[static_cast<uint8_t>(token.text[0])];
  const auto shorter = [&](const Token& other) { return other.text.size() < token.text.size(); };
  const auto place = std::ranges::find_if(bucket, shorter);
  bucket.insert(place, std::move(token));
  empty_ = false;
}

std::pair<size_t, const AddedTokens::Token*> AddedTokens::Find(std::string_view text) const {
  for (size_t start = 0; !empty_ && start < text.size(); ++start) {
    for (const Token& token : by_first_byte_[static_cast<uint8_t>(text[start])]) {
      if (text.substr(start).starts_with(token.text)) return {start, &token};
    }
  }
  return {text.size(), nullptr};
}

std::vector<int64_t> BpeTokenizer::EncodeChunk(std::string_view text) const {
  std::vector<int64_t> ids;
  EncodePiece(text, 0, ids);
  return ids;
}

void BpeTokenizer::EncodePiece(std::string_view text, size_t step, std::vector<int64_t>& ids) const {
  if (step == steps_.size()) return bpe_.Encode(text, ids);
  const auto pass_on = [&](std::string_view piece) {
    if (!piece.empty()) EncodePiece(piece, step + 1, ids);
  };

  if (const auto* regex = std::get_if<Regex>(&steps_[step])) {
    size_t done = 0;
    while (const auto match = regex->Find(text, done)) {
      const size_t start = match->data() - text.data();
      pass_on(text.substr(done, start - done));
      pass_on(*match);
      done = start + match->size();
    }
    pass_on(text.substr(done));
  } else if (const auto* added = std::get_if<AddedTokens>(&steps_[step])) {
    while (!text.empty()) {
      const auto [start, token] = added->Find(text);
      pass_on(text.substr(0, start));
      if (token == nullptr) break;
      ids.push_back(token->id);
      text.remove_prefix(start + token->text.size());
    }
  } else if (std::holds_alternative<ComposeStep>(steps_[step])) {
    pass_on(Compose(text));
  } else {
    pass_on(std::string(text.starts_with(' ') ? "" : " ").append(text));
  }
}

}  // namespace infini_train::data
