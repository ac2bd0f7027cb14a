#include "infini_train/io/file.h"

#include <csignal>
#include <iterator>

#include <sys/resource.h>
#include <sys/stat.h>

#include "infini_train/io/llmc_header.h"
#include "test/support/errors.h"
#include "test/support/temp_dir.h"

namespace infini_train::io {
namespace {

int64_t CountEntries(const TempDir& dir) {
  return std::distance(std::filesystem::directory_iterator(dir.path()), {});
}

// Stands in for a full disk: writes past `bytes` fail.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &previous_);
    const rlimit limit{bytes, previous_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &previous_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  sighandler_t handler_;
  rlimit previous_{};
};

TEST(File, ReadsAndMapsTheSameBytes) {
  const TempDir dir;
  for (const std::string& bytes : {std::string(), std::string("a\0b", 3), std::string(200'000, 'x')}) {
    const auto path = dir.Write("file", bytes);
    EXPECT_EQ(ReadFile(path), bytes);
    EXPECT_EQ(MappedFile(path).bytes(), bytes);
  }
}

TEST(File, SaysWhyItCannotBeRead) {
  const TempDir dir;
  EXPECT_ERROR(MappedFile(dir / "absent"), "absent: No such file");
  EXPECT_ERROR(ReadFile(dir / "absent"), "absent: No such file");
  EXPECT_ERROR(MappedFile(dir.path()), "it is a folder");
  EXPECT_ERROR(ReadFile(dir.path()), "Is a directory");
  ASSERT_EQ(mkfifo((dir / "pipe").c_str(), 0600), 0);
  EXPECT_ERROR(MappedFile(dir / "pipe"), "it is a pipe");
}

TEST(AtomicFile, ReplacesTheOldFileOnlyOnCommit) {
  const TempDir dir;
  const auto path = dir.Write("file", "old");
  AtomicFile file(path);
  file.Write("?ew ");
  file.WriteAt(0, "n");
  file.Write("text");
  EXPECT_EQ(ReadFile(path), "old");
  file.Commit();
  EXPECT_EQ(ReadFile(path), "new text");
  EXPECT_EQ(CountEntries(dir), 1);
}

TEST(AtomicFile, AFailedWriteLeavesTheOldFileAndNothingElse) {
  const TempDir dir;
  const auto path = dir.Write("file", "old");
  {
    const FileSizeLimit limit(1 << 20);
    EXPECT_ERROR(WriteFile(path, std::string(2 << 20, 'x')), "cannot write " + path.string());
  }
  EXPECT_EQ(ReadFile(path), "old");
  EXPECT_EQ(CountEntries(dir), 1);
}

TEST(AtomicFile, RefusesAPlaceThatCannotHoldAFile) {
  const TempDir dir;
  EXPECT_ERROR(AtomicFile(dir.path()), "it is a folder");
  EXPECT_ERROR(AtomicFile(dir / "absent/file"), "absent/file: No such file");
}

TEST(Glob, SortsMatchesAndTakesAnExistingNameLiterally) {
  const TempDir dir;
  for (const char* name : {"b.bin", "a.bin", "c[1].txt"}) dir.Write(name, "");
  EXPECT_THAT(Glob(dir / "*.bin"), testing::ElementsAre(dir / "a.bin", dir / "b.bin"));
  EXPECT_THAT(Glob(dir / "c[1].txt"), testing::ElementsAre(dir / "c[1].txt"));
  EXPECT_ERROR(Glob(dir / "*.json"), "*.json: no such file");
}

TEST(LlmcHeader, RoundTripsAndNamesWhatItFindsInstead) {
  const TempDir dir;
  const LlmcHeader header{.magic = LlmcMagic::kGpt2, .version = 3, .fields = {1024, 50257}};
  const auto read = [&](std::string_view bytes, LlmcMagic magic) {
    return ReadLlmcHeader(MappedFile(dir.Write("a.bin", bytes)), magic);
  };
  EXPECT_EQ(read(header.bytes(), LlmcMagic::kGpt2).fields[1], 50257);
  EXPECT_ERROR(read(header.bytes(), LlmcMagic::kTokenizer), "GPT-2 weights file, not a tokenizer file");
  EXPECT_ERROR(read(header.bytes().substr(0, 100), LlmcMagic::kGpt2), "a.bin is truncated");
  EXPECT_ERROR(read("", LlmcMagic::kGpt2), "not an llm.c GPT-2 weights file");
}

}  // namespace
}  // namespace infini_train::io
