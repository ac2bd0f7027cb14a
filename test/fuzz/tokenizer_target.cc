// tokenizer.json and the files beside it, with a text to encode.

#include "infini_train/data/stream_decoder.h"
#include "infini_train/data/tokenizer.h"
#include "infini_train/data/utf8.h"
#include "test/fuzz/folder.h"
#include "test/fuzz/target.h"

namespace infini_train::fuzz {
namespace {

constexpr std::string_view kLikeGpt2 = R"({
"added_tokens":[{"id":9,"content":"<|endoftext|>","special":true}],
"pre_tokenizer":{"type":"ByteLevel","add_prefix_space":true},
"post_processor":{"type":"ByteLevel"},
"model":{"type":"BPE","dropout":null,"vocab":{"a":0,"b":1,"Ġ":2,"aa":3,"ab":4,"Ġab":5,"Ã":6,"©":7,"1":8},
"merges":["a b","a a","Ġ ab"]}})";

constexpr std::string_view kLikeLlama = R"json({
"added_tokens":[{"id":7,"content":"<s>","special":true},{"id":8,"content":"<b>","normalized":false},
{"id":9,"content":"é!","lstrip":false}],
"normalizer":{"type":"Sequence","normalizers":[{"type":"NFC"}]},
"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Digits","individual_digits":true},
{"type":"Split","behavior":"Isolated","pattern":{"Regex":"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
{"type":"ByteLevel","add_prefix_space":false,"use_regex":false}]},
"post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"<s>"}},{"Sequence":{}}],
"special_tokens":{"<s>":{"ids":[7]}}},
"model":{"ignore_merges":true,"vocab":{"a":0,"b":1,"Ġ":2,"aa":3,"ba":4,"Ã":5,"©":6},"merges":[["a","a"]]}})json";

constexpr std::string_view kLlamaConfig = R"({"bos_token":"<s>","eos_token":{"content":"<b>"},
"chat_template":[{"name":"default","template":"{{ messages }}"}]})";

std::vector<std::string> TokenizerSeeds() {
  const std::string text =
      PackFile("text", "ab aaab's  ba<b>123\r\n\té! e\u0323\u0301 한국어 🙂 <|endoftext|>");
  return {PackFile("tokenizer.json", kLikeGpt2) + text,
          PackFile("tokenizer.json", kLikeLlama) + PackFile("tokenizer_config.json", kLlamaConfig) + text};
}

void UseTokenizer(std::string_view input) {
  const Unpacked folder(input);
  const auto tokenizer = data::LoadTokenizer(folder.path());
  const std::string text = io::ReadFile(folder / "text");
  const std::vector<int64_t> ids = tokenizer->EncodePrompt(text);
  data::StreamDecoder decoder(*tokenizer);
  std::string decoded;
  for (const int64_t id : ids) {
    Require(id >= 0 && id < tokenizer->vocab_size());
    decoded += decoder.Push(id);
  }
  decoded += decoder.Finish();
  Require(data::ValidUtf8Length(decoded) == decoded.size());
  const size_t cut = tokenizer->FindCut(text, text.size() / 2);
  Require(cut == text.npos || data::ValidUtf8Length(text.substr(0, cut)) == cut);
}

}  // namespace

const Target kTokenizer = {"tokenizer", TokenizerSeeds, UseTokenizer};

}  // namespace infini_train::fuzz
