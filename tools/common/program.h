#pragma once

#include <functional>
#include <string_view>

namespace infini_train {

// The frame of every program: parses flags, answers --help with those defined in source files whose path
// contains `flag_files`, and runs `body`. An exception becomes one line on standard error and status 1.
int RunProgram(int argc, char** argv, std::string_view usage, std::string_view flag_files,
               const std::function<void()>& body);

}  // namespace infini_train
