#include "infini_train/data/tokenizer.h"
#include "infini_train/data/utf8.h"

namespace infini_train::data {
namespace {

class IdPerByteTokenizer : public Tokenizer {
 public:
  explicit IdPerByteTokenizer(Vocabulary vocabulary) : Tokenizer(std::move(vocabulary)) {}

  size_t FindCut(std::string_view text, size_t from) const override { return NextCharacterStart(text, from); }

 private:
  std::vector<int64_t> EncodeChunk(std::string_view text) const override {
    const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
    return {bytes, bytes + text.size()};
  }
};

}  // namespace

std::shared_ptr<const Tokenizer> ByteTokenizer() {
  Vocabulary vocabulary{.special_ids = {{"<|endoftext|>", 256}}, .bos_id = 256, .eos_id = 256};
  for (int byte = 0; byte < 256; ++byte) vocabulary.tokens.emplace_back(1, static_cast<char>(byte));
  vocabulary.tokens.emplace_back("<|endoftext|>");
  return std::make_shared<IdPerByteTokenizer>(std::move(vocabulary));
}

}  // namespace infini_train::data
