#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include <gtest/gtest.h>

namespace infini_train {
namespace {

TEST(Layering, IncludesPointOnlyToEarlierLayers) {
  const std::vector<std::string> layers = {"core",     "kernels",  "autograd", "ops",    "nn",
                                           "optim",    "io",       "data",     "models", "comm",
                                           "parallel", "generate", "train"};
  const auto rank_of = [&](const std::string& path) {
    return std::find(layers.begin(), layers.end(), path.substr(0, path.find('/'))) - layers.begin();
  };
  const std::filesystem::path root = INFINI_TRAIN_SOURCE_DIR "/infini_train";
  const std::string directive = "#include \"infini_train/";
  int includes = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    const std::string path = entry.path().lexically_relative(root);
    if (!entry.is_regular_file() || entry.path().parent_path() == root) continue;
    ASSERT_LT(rank_of(path), std::ssize(layers)) << path << " is in no known layer";
    std::ifstream file(entry.path());
    for (std::string line; std::getline(file, line);) {
      EXPECT_FALSE(line.starts_with("#if") && line.find("USE_CUDA") != std::string::npos) << path;
      if (!line.starts_with(directive)) continue;
      EXPECT_LE(rank_of(line.substr(directive.size())), rank_of(path)) << path << ": " << line;
      ++includes;
    }
  }
  EXPECT_GT(includes, 100);
}

}  // namespace
}  // namespace infini_train
