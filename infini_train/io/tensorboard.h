#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

namespace infini_train::io {

// A new event file in a TensorBoard folder. Each event is flushed.
class TensorBoardWriter {
 public:
  // Makes the folder if there is none.
  explicit TensorBoardWriter(const std::filesystem::path& folder);

  void AddScalar(std::string_view tag, int64_t step, double value);
  // Has TensorBoard hide what earlier files hold from this step on: the work that a resumed run repeats.
  void StartAt(int64_t step);

 private:
  void WriteEvent(int64_t step, const std::string& content);

  std::filesystem::path path_;
  std::ofstream file_;
};

}  // namespace infini_train::io
