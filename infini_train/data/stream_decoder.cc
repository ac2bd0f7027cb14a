#include "infini_train/data/stream_decoder.h"

#include <algorithm>
#include <utility>

#include "infini_train/data/utf8.h"

namespace infini_train::data {
namespace {

constexpr const char* kReplacementCharacter = "\xEF\xBF\xBD";

}  // namespace

std::string StreamDecoder::Push(int64_t id) {
  pending_ += tokenizer_->Decode(std::span(&id, 1));
  std::string text;
  while (true) {
    const size_t valid = ValidUtf8Length(pending_);
    text.append(pending_, 0, valid);
    pending_.erase(0, valid);
    const size_t partial = PartialCharacterLength(pending_);
    if (partial == pending_.size()) return text;
    text += kReplacementCharacter;
    pending_.erase(0, std::max<size_t>(partial, 1));
  }
}

std::string StreamDecoder::Finish() {
  return std::exchange(pending_, {}).empty() ? "" : kReplacementCharacter;
}

}  // namespace infini_train::data
