#include "infini_train/data/bpe_tokenizer.h"

#include <utility>

#include "infini_train/data/utf8.h"

namespace infini_train::data {

void AddedTokens::Add(const Token& token) {
  lengths_by_first_byte_[static_cast<uint8_t>(token.first[0])].insert(token.first.size());
  ids_.insert(token);
}

std::pair<size_t, const AddedTokens::Token*> AddedTokens::Find(std::string_view text) const {
  for (size_t start = 0; !ids_.empty() && start < text.size(); ++start) {
    for (const size_t length : lengths_by_first_byte_[static_cast<uint8_t>(text[start])]) {
      if (const auto token = ids_.find(text.substr(start, length)); token != ids_.end())
        return {start, &*token};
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
      ids.push_back(token->second);
      text.remove_prefix(start + token->first.size());
    }
  } else if (std::holds_alternative<ComposeStep>(steps_[step])) {
    pass_on(Compose(text));
  } else {
    pass_on(std::string(text.starts_with(' ') ? "" : " ").append(text));
  }
}

}  // namespace infini_train::data
