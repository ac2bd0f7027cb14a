#include "infini_train/io/json.h"

#include <nlohmann/json.hpp>

#include "test/support/errors.h"
#include "test/support/temp_dir.h"

namespace infini_train::io {
namespace {

nlohmann::json ReadAsJsonFile(std::string_view text) { return ReadJson(TempDir().Write("a.json", text)); }

TEST(Json, ReadsAFileSavedOnWindows) {
  const nlohmann::json value = ReadAsJsonFile("\xEF\xBB\xBF{\r\n\"width\": 768\r\n}\r\n");
  EXPECT_EQ(Field(value, "width").get<int>(), 768);
  EXPECT_TRUE(Field(Field(value, "absent"), "deeper").is_null());
}

TEST(Json, NamesTheFileTheLineAndTheCause) {
  EXPECT_ERROR(ReadAsJsonFile("{\n\"a\": 1,\n\"b\": oops\n}"), "a.json:3: invalid JSON: invalid literal");
  EXPECT_ERROR(ReadAsJsonFile("{\"a\": NaN\r\n}"), R"(invalid literal, at "NaN")");
  EXPECT_ERROR(ReadAsJsonFile("// A long remark\n{}"), R"(at "// A long re")");
  EXPECT_ERROR(ReadAsJsonFile("{“a”: 1}"), R"(at "“a”: 1}")");
  EXPECT_ERROR(ReadAsJsonFile("\"caf\xE9\""), "ill-formed UTF-8");
  EXPECT_ERROR(ReadAsJsonFile(""), "a.json:1: invalid JSON: unexpected end of input");
  EXPECT_ERROR(ReadAsJsonFile("[1e999]"), "a.json:1: invalid JSON: number overflow");
  EXPECT_ERROR(ReadAsJsonFile("\xFF\xFE{"), "a.json is UTF-16");
  EXPECT_ERROR(ReadAsJsonFile("version https://git-lfs.github.com/spec/v1\n"), "a.json is a Git LFS pointer");
}

TEST(Json, RefusesDeepNestingButNotBracketsInStrings) {
  const std::string brackets(1'000'000, '[');
  EXPECT_ERROR(ReadAsJsonFile(brackets), "nested more than 200 levels");
  EXPECT_EQ(ReadAsJsonFile("\"\\\"" + brackets + "\"").get<std::string>().size(), brackets.size() + 1);
}

}  // namespace
}  // namespace infini_train::io
