#include <gmock/gmock.h>

#include "infini_train/data/idx.h"
#include "infini_train/io/weights.h"
#include "test/fuzz/folder.h"
#include "test/fuzz/target.h"

namespace infini_train::fuzz {
namespace {

using std::operator""s;
using testing::HasSubstr;

using FuzzTarget = testing::TestWithParam<const Target*>;
INSTANTIATE_TEST_SUITE_P(, FuzzTarget, testing::ValuesIn(kTargets),
                         [](const auto& test) { return std::string(test.param->name); });

TEST_P(FuzzTarget, AcceptsItsSeedsAndSurvivesTheirMutations) {
  const Target& target = *GetParam();
  int refusals = 0;
  for (const std::string& seed : target.seeds()) {
    EXPECT_EQ(Try(target, seed), "");
    for (uint64_t i = 0; i < 30; ++i) refusals += Try(target, Mutate(seed, RandomKey(i))).empty() ? 0 : 1;
  }
  EXPECT_GT(refusals, 0);
}

struct Corruption {
  std::string old_text;
  std::string new_text;
  std::string message;
};

// Each applies to the first seed that has its old text.
void ExpectRefusals(const Target& target, const std::vector<Corruption>& corruptions) {
  const std::vector<std::string> seeds = target.seeds();
  for (const auto& [old_text, new_text, message] : corruptions) {
    const auto seed = std::ranges::find_if(seeds, [&](const auto& x) { return x.find(old_text) != x.npos; });
    ASSERT_NE(seed, seeds.end()) << old_text;
    const std::string input = std::string(*seed).replace(seed->find(old_text), old_text.size(), new_text);
    EXPECT_THAT(Try(target, input), HasSubstr(message)) << new_text.substr(0, 80);
  }
}

std::string Repeated(std::string_view text, int count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

TEST(AbsurdInput, Safetensors) {
  ExpectRefusals(kSafetensors, {{"[0,4]", "[0,4611686018427387904,4]", "impossible shape"},
                                {"[2,1,3]", "[2,1,3.5]", "impossible shape"},
                                {"[2,1,3]", "[1e300]", "impossible shape"},
                                {"[0,8]", "[0,1e300]", "lies from 0 to 1e+300"},
                                {"[2,1,3]", Repeated("[", 100'000), "nested more than"},
                                {R"(:"0.safetensors)", R"(:"../0.safetensors)", "inside the folder"},
                                {R"("n_embd": 2)", R"("n_embd": 4096)", "the model needs"}});
}

TEST(AbsurdInput, AnyByteButZeroIsTrue) {
  const Unpacked folder(
      PackFile("x.safetensors", "{\"x\":{\"dtype\":\"BOOL\",\"shape\":[3],\"data_offsets\":[0,3]}}\0\1\7"s));
  const Tensor mask = io::ReadSafetensors(folder / "x.safetensors").at("x");
  EXPECT_EQ(std::string_view(static_cast<const char*>(mask.data()), 3), "\0\1\1"s);
}

TEST(AbsurdInput, LlmcLlama) {
  const auto sizes = [](int32_t layers, int32_t width) {
    return std::string(io::AsBytes(std::array{2, 3, layers, 1, 1, width}));
  };
  ExpectRefusals(kLlmc, {{sizes(1, 2), sizes(INT32_MAX, INT32_MAX), "number of layers"},
                         {sizes(1, 2), sizes(64, 4096), "fits no MLP width"}});
}

TEST(AbsurdInput, Idx) {
  ExpectRefusals(kIdx,
                 {{"\0\0\0\2"s, "\x7F\0\0\2"s, "too small for its shape"},
                  {"\0\0\0\2\0\0\0\3\0\0\0\1pixels"s, "\0\0\0\0"s + Repeated("\xFF", 8), "over the limit"}});
  // A gzip stream of one stored block, whose header claims 4 GiB.
  EXPECT_THAT(
      Try(kIdx,
          "\x1F\x8B\x08\0\0\0\0\0\0\3\1\x08\0\xF7\xFF\0\0\x08\1\xFF\xFF\xFF\xFF\x57\x54\xAA\x6A\x08\0\0\0"s),
      HasSubstr("too small for its shape"));
}

TEST(AbsurdInput, Tokenizer) {
  const std::string digits = R"({"type":"Digits","individual_digits":true},)";
  ExpectRefusals(kTokenizer, {{R"("a":0)", R"("a":16777215)", "id 16777215 is outside"},
                              {R"("id":9)", R"("id":16777215)", "id 16777215 is outside"},
                              {R"("a":0)", R"("a":1e300)", "is outside"},
                              {R"("ids":[7])", R"("ids":[10])", "id 10 is outside 0 to 9"},
                              {digits, Repeated(digits, 100), "over the limit of 64"},
                              {"(?i:", R"(\\C|(?i:)", "is not supported"},
                              {"(?i:", R"((?:[^#]|[^@])+\\d\\d\\d\\d|(?i:)", "match limit"}});
}

TEST(AbsurdInput, Checkpoint) {
  const std::string file = R"("model.safetensors": {)";
  const std::string place = R"(\"shape\":[3,2],\"start\":[1,0])";
  ExpectRefusals(
      kCheckpoint,
      {{file, R"("../model.safetensors": {)", "no file inside the folder"},
       {file, '"' + Repeated("x", 300) + R"(": {)", "no file inside the folder"},
       {R"("model.safetensors")"
        "\n",
        R"("../model.safetensors")", "not among its files"},
       {R"("steps": 3)", R"("steps": 9223372036854775807)", "its steps cannot be"},
       {R"("sequences": 12)", R"("sequences": -1)", "its sequences cannot be"},
       {R"("base_seed": 0)", R"("base_seed": 1e300)", "base_seed"},
       {R"("n_head": 1)", R"("n_head": )" + Repeated("[", 100'000) + Repeated("]", 100'000), "is damaged"},
       {R"("n_embd": 2)", R"("n_embd": 4096)", "the model needs"},
       {place, R"(\"shape\":[3,2])", "no place within a tensor"},
       {place, R"(\"shape\":[3,2],\"start\":[2,0])", "no place within a tensor"},
       {place, R"(\"shape\":[3,2],\"start\":[1])", "no place within a tensor"},
       {place, R"(\"shape\":[4,2],\"start\":[1,0])", "but others are of"},
       {place, R"(\"shape\":[3,2],\"start\":[0,0])", "overlap"}});
}

}  // namespace
}  // namespace infini_train::fuzz
