#include "infini_train/core/error.h"
#include "infini_train/data/tokenizer.h"
#include "infini_train/io/llmc_header.h"

namespace infini_train::data {
namespace {

class DecodingTokenizer : public Tokenizer {
 public:
  explicit DecodingTokenizer(Vocabulary vocabulary) : Tokenizer(std::move(vocabulary)) {}

  bool can_encode() const override { return false; }

 private:
  std::vector<int64_t> EncodeChunk(std::string_view /*text*/) const override {
    Fail("an llm.c tokenizer file only decodes; to encode text, pass a tokenizer.json with --tokenizer");
  }
};

}  // namespace

std::shared_ptr<const Tokenizer> LoadLlmcTokenizer(const std::filesystem::path& path) {
  constexpr int64_t kGpt2EndOfText = 50256;
  const io::MappedFile file(path);
  const io::LlmcHeader header = io::ReadLlmcHeader(file, io::LlmcMagic::kTokenizer);
  INFINI_CHECK(header.version == 1 || header.version == 2,
               "{} is an llm.c tokenizer file of version {}; 1 and 2 are supported", path.string(),
               header.version);
  const int64_t count = header.fields[0];
  const int64_t end_of_text = header.version == 1 ? kGpt2EndOfText : header.fields[1];
  INFINI_CHECK(0 <= end_of_text && end_of_text < count,
               "{} is damaged: its end-of-text id {} is not among its {} tokens", path.string(), end_of_text,
               count);

  Vocabulary vocabulary{.bos_id = end_of_text, .eos_id = end_of_text};
  std::string_view body = file.bytes().substr(sizeof(header));
  for (int64_t id = 0; id < count; ++id) {
    const size_t length = body.empty() ? 0 : static_cast<uint8_t>(body[0]);
    INFINI_CHECK(length < body.size(), "{} is truncated: it holds {} of its {} tokens", path.string(), id,
                 count);
    vocabulary.tokens.emplace_back(body.substr(1, length));
    body.remove_prefix(1 + length);
  }
  return std::make_shared<DecodingTokenizer>(std::move(vocabulary));
}

}  // namespace infini_train::data
