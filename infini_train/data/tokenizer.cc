#include "infini_train/data/tokenizer.h"

#include <algorithm>

#include "infini_train/core/error.h"
#include "infini_train/data/parallel_map.h"
#include "infini_train/data/regex.h"
#include "infini_train/data/utf8.h"

namespace infini_train::data {

std::vector<int64_t> Tokenizer::Encode(std::string_view text) const {
  CheckUtf8(text);
  if (text.size() <= 2 * kChunkBytes) return EncodeChunk(text);

  std::vector<std::string_view> chunks;
  for (; !text.empty(); text.remove_prefix(chunks.back().size())) {
    chunks.push_back(text.substr(0, FindCut(text, kChunkBytes)));
  }
  std::vector<int64_t> ids;
  for (const auto& part : ParallelMap(chunks, [&](std::string_view chunk) { return EncodeChunk(chunk); })) {
    ids.insert(ids.end(), part.begin(), part.end());
  }
  return ids;
}

std::vector<int64_t> Tokenizer::EncodePrompt(std::string_view text) const {
  std::vector<int64_t> ids = Encode(text);
  ids.insert(ids.begin(), vocabulary_.prompt_prefix.begin(), vocabulary_.prompt_prefix.end());
  return ids;
}

std::string Tokenizer::Decode(std::span<const int64_t> ids) const {
  std::string bytes;
  for (const int64_t id : ids) {
    INFINI_CHECK(id >= 0, "cannot decode the negative id {}", id);
    if (id < vocab_size()) bytes += vocabulary_.tokens[id];
  }
  return bytes;
}

// The patterns of GPT-2, LLaMA 3 and Qwen always end a word where a letter or digit meets a space or
// punctuation. An added token, a prefix space or another pattern can still join the two sides, so each such
// place is tried out on the text around it.
size_t Tokenizer::FindCut(std::string_view text, size_t from) const {
  constexpr size_t kContextBytes = 256;
  static const Regex word_end(R"((?<=[\p{L}\p{N}])(?!')[\s\p{P}])");
  while (const auto match = word_end.Find(text, NextCharacterStart(text, from))) {
    const size_t cut = match->data() - text.data();
    if (cut + kContextBytes > text.size()) break;
    const size_t begin = NextCharacterStart(text, cut - std::min(cut, kContextBytes));
    const size_t end = NextCharacterStart(text, cut + kContextBytes);
    std::vector<int64_t> apart = EncodeChunk(text.substr(begin, cut - begin));
    std::ranges::copy(EncodeChunk(text.substr(cut, end - cut)), std::back_inserter(apart));
    if (apart == EncodeChunk(text.substr(begin, end - begin))) return cut;
    from = end;
  }
  return std::string_view::npos;
}

}  // namespace infini_train::data
