#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

// Files of text for a model to continue or to judge. They may be gzipped. Any error, also one that `use`
// throws, names the file and the line.
namespace infini_train::data {

struct Prompt {
  std::string text;
  std::string row;  // The JSON object that it came from; empty for a line of text.
};

// A prompt for each line of a text file that is not blank, or for each JSON row's "prompt".
void ReadPrompts(const std::filesystem::path& path, const std::function<void(const Prompt&)>& use);

struct Question {
  std::string context;
  std::vector<std::string> endings;
  int64_t answer = 0;
};

// JSON rows with HellaSwag's fields: "ctx", "endings" and "label".
void ReadQuestions(const std::filesystem::path& path, const std::function<void(const Question&)>& use);

}  // namespace infini_train::data
