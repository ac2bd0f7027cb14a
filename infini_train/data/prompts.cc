#include "infini_train/data/prompts.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "infini_train/core/error.h"
#include "infini_train/data/row_reader.h"
#include "infini_train/io/json.h"

namespace infini_train::data {
namespace {

void BlameLine(const TextFile& file, int64_t line, const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    Fail("{}:{}: {}", file.path().string(), line, error.what());
  }
}

void ForEachObject(TextFile& file, const std::function<void(const nlohmann::json&, const Row&)>& use) {
  int64_t count = 0;
  for (RowReader reader(file); const std::optional<Row> row = reader.Next(); ++count) {
    const nlohmann::json object = io::ParseJson(row->json, file.path(), row->line);
    BlameLine(file, row->line, [&] { use(object, *row); });
  }
  INFINI_CHECK(count > 0, "{} has no rows", file.path().string());
}

std::string TextAt(const nlohmann::json& object, std::string_view key) {
  INFINI_CHECK(io::Field(object, key).is_string(), "the row needs a string \"{}\"", key);
  return io::Field(object, key);
}

}  // namespace

void ReadPrompts(const std::filesystem::path& path, const std::function<void(const Prompt&)>& use) {
  TextFile file(path);
  if (HoldsRows(file))
    return ForEachObject(file, [&](const nlohmann::json& object, const Row& row) {
      use({TextAt(object, "prompt"), row.json});
    });

  int64_t count = 0;
  ForEachLine(file, [&](std::string_view line) {
    BlameLine(file, file.line(), [&] { use({std::string(line)}); });
    ++count;
  });
  INFINI_CHECK(count > 0, "{} has no prompts", path.string());
}

void ReadQuestions(const std::filesystem::path& path, const std::function<void(const Question&)>& use) {
  TextFile file(path);
  ForEachObject(file, [&](const nlohmann::json& object, const Row& /*row*/) {
    const nlohmann::json &endings = io::Field(object, "endings"), &label = io::Field(object, "label");
    INFINI_CHECK(endings.is_array() && endings.size() >= 2 &&
                     std::all_of(endings.begin(), endings.end(),
                                 [](const auto& ending) { return ending.is_string(); }),
                 "\"endings\" must be a list of at least two strings");
    Question question{TextAt(object, "ctx"), endings.get<std::vector<std::string>>()};
    // The Hugging Face copy of HellaSwag writes its labels as strings.
    const int64_t count = std::ssize(question.endings);
    int64_t& answer = question.answer;
    while (answer < count && label != answer && label != std::to_string(answer)) ++answer;
    INFINI_CHECK(answer < count, "\"label\" must be the index of an ending, from 0 to {}", count - 1);
    use(question);
  });
}

}  // namespace infini_train::data
