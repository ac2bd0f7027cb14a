#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace infini_train::models {

// Files that are written into a folder as a set. A record beside them holds their fingerprints, by which a
// later set tells what it may replace from what is someone else's.
struct OutputFiles {
  std::filesystem::path folder;
  std::string record;
  // Readers must need the last one. It is absent while the others change, so no one loads a mixture.
  std::vector<std::string> names;
  // Files that a reader would prefer to these, or combine with them.
  std::vector<std::string> rivals;
  // A lower bound on the set's size.
  int64_t bytes = 0;

  // Fails if the folder cannot take the set, or holds a foreign file with one of these names. Changes
  // nothing.
  void Check() const;
  // `write` makes the files in the empty folder that it is given. Only then is the earlier set replaced.
  void Write(const std::function<void(const std::filesystem::path&)>& write) const;
};

}  // namespace infini_train::models
