#include "infini_train/data/token_file.h"

#include <algorithm>
#include <numeric>

#include "infini_train/data/loader.h"
#include "infini_train/io/llmc_header.h"
#include "test/data/support.h"
#include "test/support/errors.h"
#include "test/support/temp_dir.h"

namespace infini_train::data {
namespace {

Ids CountFrom(int64_t first, int64_t count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

class TokenFileTest : public testing::Test {
 protected:
  std::filesystem::path Save(std::string_view name, const Ids& ids, int64_t vocab_size = 1 << 16) const {
    TokenFileWriter writer(dir / name, vocab_size);
    writer.Append(ids);
    writer.Commit();
    return dir / name;
  }

  static Loader Open(const std::string& pattern, int64_t length, LoaderOptions options = {.shuffle = false}) {
    return {OpenTokenFiles(pattern, {.sequence_length = length, .vocab_size = 100'000}), options};
  }

  TempDir dir;
};

TEST_F(TokenFileTest, SequencesFollowTheFileAndWrapAfterAPass) {
  const Loader loader = Open(Save("a.bin", CountFrom(0, 9)), 3);
  EXPECT_EQ(loader.dataset().summary(), "9 tokens, 2 sequences of 3");
  const Batch batch = loader.Load(1, 2);
  EXPECT_EQ(batch.inputs, (Ids{3, 4, 5, 0, 1, 2}));
  EXPECT_EQ(batch.targets, (Ids{4, 5, 6, 1, 2, 3}));
  EXPECT_EQ(batch.positions, Ids{});
  EXPECT_EQ((Ids{batch.rows, batch.length, batch.supervised_tokens}), (Ids{2, 3, 6}));
}

TEST_F(TokenFileTest, ShardsOfEveryFormatFollowEachOtherInNameOrder) {
  Save("2.bin", CountFrom(70'000, 3), 100'000);
  Save("1.bin", CountFrom(65'530, 6));
  dir.Write("3.bin", io::AsBytes(std::vector<uint16_t>{7, 8, 9}));
  EXPECT_EQ(Open(dir / "*.bin", 2).Load(0, 4).targets, (Ids{65531, 65532, 65533, 65534, 70001, 70002, 8, 9}));
}

TEST_F(TokenFileTest, ReadsASparseFileOfMoreThanFourBillionTokens) {
  const auto path = dir.Write("a.bin", "");
  std::filesystem::resize_file(path, int64_t{10} << 30);
  const Loader loader = Open(path, 4);
  EXPECT_EQ(loader.dataset().size(), (int64_t{5} << 28) - 1);
  EXPECT_EQ(loader.Load(loader.dataset().size() - 1, 1).targets, Ids(4, 0));
}

TEST_F(TokenFileTest, ABadFileIsNamed) {
  const std::string bytes = io::ReadFile(Save("short.bin", CountFrom(0, 4)));
  EXPECT_ERROR(Open(dir / "short.bin", 4), "short.bin is too short: it has 4 tokens, and one sequence of 4");
  EXPECT_ERROR(Open(dir.Write("cut.bin", bytes.substr(0, 1030)), 1),
               "cut.bin is truncated: its header says 4 tokens, but it holds 3");
  EXPECT_ERROR(Open(dir.Write("long.bin", bytes + bytes), 1), "long.bin is damaged");
  EXPECT_ERROR(Open(dir.Write("odd.bin", "abc"), 1), "odd.bin is truncated");
  EXPECT_ERROR(Open(Save("big.bin", {1, 2, 100'000}, 100'001), 1), "big.bin: token 2 has the id 100000");
  EXPECT_ERROR(Save("a.bin", {65'536}), "outside the vocabulary");
}

TEST_F(TokenFileTest, AnotherKindOfFileIsNotTakenForBareIds) {
  EXPECT_ERROR(Open(dir.Write("a.txt", std::string(200, 'a')), 1), "a.txt is text");
  EXPECT_ERROR(Open(dir.Write("a.npy", "\x93NUMPY.."), 1), "NumPy");
  EXPECT_ERROR(Open(dir.Write("a.bin", io::AsBytes(std::vector<uint32_t>(100, 5000))), 1), "wider than 16");
  const io::LlmcHeader weights{.magic = io::LlmcMagic::kGpt2};
  EXPECT_ERROR(Open(dir.Write("b.bin", weights.bytes()), 1), "weights file, not a token file");
}

TEST_F(TokenFileTest, TheFingerprintFollowsTheDataAndNotTheName) {
  const auto fingerprint = [&](std::string_view name, int64_t first, int64_t length) {
    return Open(Save(name, CountFrom(first, 1000)), length).dataset().fingerprint();
  };
  EXPECT_EQ(fingerprint("a.bin", 0, 2), fingerprint("b.bin", 0, 2));
  EXPECT_NE(fingerprint("a.bin", 0, 2), fingerprint("a.bin", 1, 2));
  EXPECT_NE(fingerprint("a.bin", 0, 2), fingerprint("a.bin", 0, 3));
}

using LoaderTest = TokenFileTest;

TEST_F(LoaderTest, EveryPassIsAPermutation) {
  for (const int64_t size : {1, 2, 3, 4, 5, 16, 17, 63, 1000}) {
    const Loader loader = Open(Save("a.bin", CountFrom(0, size + 1)), 1, {.seed = 5});
    for (const int64_t pass : {0, 1, 1'000'000'000}) {
      Ids seen = loader.Load(pass * size, size).inputs;
      std::ranges::sort(seen);
      EXPECT_EQ(seen, CountFrom(0, size));
    }
  }
}

TEST_F(LoaderTest, TheOrderDependsOnSeedAndPassButNotOnBatching) {
  const auto path = Save("a.bin", CountFrom(0, 51));
  const Ids whole = Open(path, 1, {.seed = 1}).Load(0, 100).inputs;
  for (const int64_t resume_at : {7, 45, 50}) {
    EXPECT_EQ(Open(path, 1, {.seed = 1}).Load(resume_at, 10).inputs,
              Ids(whole.begin() + resume_at, whole.begin() + resume_at + 10));
  }
  EXPECT_NE(Ids(whole.begin(), whole.begin() + 50), Ids(whole.begin() + 50, whole.end()));
  EXPECT_NE(Open(path, 1, {.seed = 2}).Load(0, 100).inputs, whole);
}

TEST_F(LoaderTest, EverySequenceIsEquallyLikelyToComeFirst) {
  const Loader loader = Open(Save("a.bin", CountFrom(0, 11)), 1, {.seed = 1});
  Ids counts(10);
  for (int64_t pass = 0; pass < 10'000; ++pass) ++counts[loader.Load(pass * 10, 1).inputs[0]];
  for (const int64_t count : counts) EXPECT_NEAR(count, 1000, 120);  // Four standard deviations.
}

}  // namespace
}  // namespace infini_train::data
