#include "infini_train/data/tokenizer.h"

#include <nlohmann/json.hpp>

#include "infini_train/core/random.h"
#include "infini_train/data/bpe_tokenizer.h"
#include "infini_train/data/stream_decoder.h"
#include "infini_train/data/utf8.h"
#include "infini_train/io/llmc_header.h"
#include "test/data/support.h"
#include "test/support/errors.h"
#include "test/support/temp_dir.h"

namespace infini_train::data {
namespace {

// "Ġ" is the file's spelling of a space. No merge leads to "ba".
constexpr std::string_view kSmallBpe = R"({
  "added_tokens": [{"id": 12, "content": "<|endoftext|>", "special": true}, {"id": 70000, "content": "<b>"}],
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
  "model": {
    "type": "BPE",
    "vocab": {"a": 0, "b": 1, "Ġ": 2, "aa": 3, "ab": 4, "Ġa": 5, "aaaa": 6, "ba": 7, "<": 8, "|": 9, "Ġab": 10,
              "Ġb": 11},
    "merges": ["a b", "a a", "Ġ a", "aa aa", "Ġ ab", "Ġ b"]
  }
})";

std::shared_ptr<const Tokenizer> LoadSmallBpe(std::string_view patch = "{}", std::string_view config = "{}") {
  nlohmann::json file = nlohmann::json::parse(kSmallBpe);
  file.merge_patch(nlohmann::json::parse(patch));
  const TempDir dir;
  dir.Write("tokenizer.json", file.dump());
  dir.Write("tokenizer_config.json", config);
  return LoadTokenizer(dir.path());
}

TEST(Tokenizer, MergesByRankAndThenFromTheLeft) {
  const auto tokenizer = LoadSmallBpe();
  EXPECT_EQ(tokenizer->Encode("aab"), (Ids{0, 4}));
  EXPECT_EQ(tokenizer->Encode("aaa"), (Ids{3, 0}));
  EXPECT_EQ(tokenizer->Encode("a  ab"), (Ids{0, 2, 10}));
  EXPECT_EQ(tokenizer->Encode(""), Ids{});
}

TEST(Tokenizer, ReadsMergesWrittenAsPairs) {
  EXPECT_EQ(LoadSmallBpe(R"({"model": {"merges": [["b", "a"]]}})")->Encode("aba"), (Ids{0, 7}));
}

TEST(Tokenizer, HonoursIgnoreMerges) {
  EXPECT_EQ(LoadSmallBpe()->Encode("ba"), (Ids{1, 0}));
  EXPECT_EQ(LoadSmallBpe(R"({"model": {"ignore_merges": true}})")->Encode("ba"), Ids{7});
}

TEST(Tokenizer, MatchesAddedTokensButNeverSpecialOnes) {
  const auto tokenizer = LoadSmallBpe();
  EXPECT_EQ(tokenizer->Encode("a<b>a"), (Ids{0, 70000, 0}));
  EXPECT_EQ(tokenizer->Encode("<|endoftext|>"), (Ids{8, 9, 9}));  // The bytes that this vocabulary has.
  EXPECT_EQ(tokenizer->Decode(Ids{10, 70000, 12, 70001}), " ab<b><|endoftext|>");
  EXPECT_EQ(tokenizer->vocab_size(), 70001);
}

// Trying each token in turn would take minutes here.
TEST(AddedTokens, TheLongestOfManyThatStartAlikeIsFound) {
  constexpr int64_t kCount = 100'000;
  AddedTokens added;
  for (int64_t id = 0; id < kCount; ++id) added.Add({fmt::format("<{}", id), id});
  for (int64_t id = 0; id < kCount; ++id) {
    const auto [start, token] = added.Find(fmt::format("<<{}{}", id, id % 2 == 0 ? "" : "x"));
    ASSERT_EQ(start, 1);
    ASSERT_EQ(token->second, id);
  }
  EXPECT_EQ(added.Find("<123456").second->second, 12345);
  EXPECT_EQ(added.Find("1<").second, nullptr);
}

// A quadratic merge would take hours here.
TEST(Tokenizer, EncodesAMegabyteOfOneCharacter) {
  EXPECT_TRUE(LoadSmallBpe()->Encode(std::string(1 << 20, 'a')) == Ids(1 << 18, 6));
  EXPECT_TRUE(LoadSmallBpe()->Encode(std::string(1 << 20, ' ')) == Ids(1 << 20, 2));
}

TEST(Tokenizer, LongTextGivesTheIdsOfItsWords) {
  const auto tokenizer = LoadSmallBpe();
  const RandomKey key(3);
  std::string text;
  Ids expected;
  for (int i = 0; i < 40'000; ++i) {
    std::string word = " ";
    for (uint64_t bits = key.Bits(i) % 254 + 2; bits > 1; bits /= 2) word += "ab"[bits % 2];
    text += word;
    for (const int64_t id : tokenizer->Encode(word)) expected.push_back(id);
  }
  EXPECT_TRUE(tokenizer->Encode(text) == expected);
  EXPECT_TRUE(tokenizer->Decode(expected) == text);
}

TEST(Tokenizer, APromptStartsWithBosOnlyWhereThePostProcessorAddsIt) {
  EXPECT_EQ(LoadSmallBpe()->bos_id(), 12);
  EXPECT_EQ(LoadSmallBpe()->EncodePrompt("a"), Ids{0});
  const auto with_bos = LoadSmallBpe(R"({"post_processor": {"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "bos"}}, {"Sequence": {"id": "A"}}],
      "special_tokens": {"bos": {"ids": [12]}}}})");
  EXPECT_EQ(with_bos->EncodePrompt("a"), (Ids{12, 0}));
  EXPECT_EQ(with_bos->Encode("a"), Ids{0});
}

TEST(Tokenizer, TakesSpecialTokensFromTheConfig) {
  const auto tokenizer = LoadSmallBpe("{}", R"({"bos_token": null, "eos_token": {"content": "<b>"}})");
  EXPECT_FALSE(tokenizer->bos_id());
  EXPECT_EQ(tokenizer->eos_id(), 70000);
  EXPECT_ERROR(LoadSmallBpe("{}", R"({"eos_token": "</s>"})"), "tokenizer_config.json: the eos_token </s>");
}

TEST(Tokenizer, RefusesOtherKindsByName) {
  EXPECT_ERROR(LoadSmallBpe(R"({"model": {"type": "WordPiece"}})"), "tokenizer.json: a WordPiece model");
  EXPECT_ERROR(LoadSmallBpe(R"({"model": {"byte_fallback": true}})"), "BPE with byte_fallback is not");
  EXPECT_ERROR(LoadSmallBpe(R"({"model": {"dropout": 0.1}})"), "BPE with dropout is not");
  EXPECT_ERROR(LoadSmallBpe(R"({"normalizer": {"type": "Lowercase"}})"), "the Lowercase normalizer");
  EXPECT_ERROR(LoadSmallBpe(R"({"pre_tokenizer": {"type": "Metaspace"}})"), "the Metaspace pre-tokenizer");
  EXPECT_ERROR(LoadSmallBpe(R"({"pre_tokenizer": {"type": "Digits"}})"), "does not end in ByteLevel");
}

TEST(Tokenizer, NamesWhatIsWrongWithAFile) {
  EXPECT_ERROR(LoadSmallBpe(R"({"model": null})"), "key 'model' not found");
  EXPECT_ERROR(LoadSmallBpe(R"({"model": {"merges": ["a z"]}})"),
               "the merge \"a z\" has a token that is not");
  EXPECT_ERROR(LoadSmallBpe(R"({"model": {"vocab": {"z": 4000000000}}})"), "id 4000000000 is outside");
  EXPECT_ERROR(LoadSmallBpe()->Encode("ab\xE9"), "not valid UTF-8: byte 3 is 0xe9");
}

TEST(Compose, OrdersAndJoinsMarksEvenInAHugeRun) {
  EXPECT_EQ(Compose("e\u0301 \u0958"), "\u00E9 \u0915\u093C");  // Unicode keeps U+0958 apart.
  std::string mixed, below, above;
  for (int i = 0; i < 100'000; ++i) {
    mixed += "\u0301\u0323";
    below += "\u0323";
    above += "\u0301";
  }
  EXPECT_TRUE(Compose("q" + mixed) == "q" + below + above);
}

TEST(ByteTokenizer, HasEveryByteAndEndOfText) {
  EXPECT_EQ(ByteTokenizer()->Encode("a\xC3\xA9"), (Ids{97, 0xC3, 0xA9}));
  EXPECT_EQ(ByteTokenizer()->vocab_size(), 257);
  EXPECT_EQ(ByteTokenizer()->eos_id(), 256);
}

TEST(LlmcTokenizer, DecodesOnly) {
  const io::LlmcHeader header{.magic = io::LlmcMagic::kTokenizer, .version = 2, .fields = {3, 2}};
  const std::string bytes = std::string(header.bytes()) + "\2hi\4 you\1$";
  const TempDir dir;
  const auto tokenizer = LoadLlmcTokenizer(dir.Write("a.bin", bytes));
  EXPECT_EQ(tokenizer->Decode(Ids{0, 1, 2}), "hi you$");
  EXPECT_EQ(tokenizer->eos_id(), 2);
  EXPECT_FALSE(tokenizer->can_encode());
  EXPECT_ERROR(tokenizer->Encode("hi"), "only decodes");
  EXPECT_ERROR(LoadLlmcTokenizer(dir.Write("b.bin", bytes.substr(0, bytes.size() - 1))),
               "b.bin is truncated: it holds 2 of its 3 tokens");
}

std::vector<std::string> StreamBytes(std::string_view bytes) {
  const auto tokenizer = ByteTokenizer();
  StreamDecoder decoder(*tokenizer);
  std::vector<std::string> pieces;
  for (const uint8_t byte : bytes) pieces.push_back(decoder.Push(byte));
  pieces.push_back(decoder.Finish());
  return pieces;
}

TEST(StreamDecoder, HoldsACharacterBackUntilItIsWhole) {
  EXPECT_THAT(StreamBytes("a😀é"), testing::ElementsAre("a", "", "", "", "😀", "", "é", ""));
}

TEST(StreamDecoder, ReplacesBytesThatFormNoCharacter) {
  EXPECT_THAT(StreamBytes("\xFF\xE2\x82z\xF0\x9F"),
              testing::ElementsAre("\uFFFD", "", "", "\uFFFDz", "", "", "\uFFFD"));
  std::string noise;
  for (int i = 0; i < 5000; ++i) noise += static_cast<char>(RandomKey(4).Bits(i));
  for (const std::string& piece : StreamBytes(noise)) ASSERT_EQ(ValidUtf8Length(piece), piece.size());
}

}  // namespace
}  // namespace infini_train::data
