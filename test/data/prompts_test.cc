#include "infini_train/data/prompts.h"

#include <gtest/gtest.h>

#include "test/support/temp_dir.h"

namespace infini_train::data {
namespace {

TEST(Prompts, LinesEndAsAnySystemEndsThem) {
  const TempDir dir;
  std::vector<std::string> texts;
  ReadPrompts(dir.Write("prompts.txt", "one\r\ntwo \rthree\n\nfour"),
              [&](const Prompt& prompt) { texts.push_back(prompt.text); });
  EXPECT_EQ(texts, (std::vector<std::string>{"one", "two ", "three", "four"}));
}

TEST(Prompts, ALabelIsAWholeNumberHoweverItIsWritten) {
  const TempDir dir;
  for (const char* label : {"1", "1.0", "\"1\""}) {
    const std::string row = fmt::format(R"({{"ctx": "a", "endings": ["b", "c"], "label": {}}})", label);
    int64_t answer = -1;
    ReadQuestions(dir.Write("rows.jsonl", row), [&](const Question& question) { answer = question.answer; });
    EXPECT_EQ(answer, 1) << label;
  }
}

}  // namespace
}  // namespace infini_train::data
