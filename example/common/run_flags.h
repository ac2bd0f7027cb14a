#pragma once

#include <map>
#include <string>
#include <vector>

// The flags that define a run. A checkpoint records them, so that a resumed run need not repeat them.
namespace infini_train::example {

using RunFlags = std::map<std::string, std::string>;

// Beside them: comm::JobId, if the launcher gave one.
inline constexpr const char* kJobSetting = "job";

// With absolute paths.
RunFlags CurrentRunFlags();

// Makes `saved` the defaults, and returns a line for the log about each that the command line changes. A run
// of --num_iteration 0 takes only those that matter without training.
std::vector<std::string> InheritRunFlags(const RunFlags& saved);

}  // namespace infini_train::example
