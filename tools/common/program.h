#pragma once

#include <functional>
#include <string_view>

namespace infini_train {

// The frame of every program: parses flags, answers --help with those defined in source files whose path
// contains `flag_files`, and runs `body`. An exception becomes one line on standard error and status 1.
int RunProgram(int argc, char** argv, std::string_view usage, std::string_view flag_files,
               const std::function<void()>& body);

// Throws if anything printed so far was lost. RunProgram asks at the end, so that a log costs no work.
void CheckStandardOutput();
void ForgiveLostOutput();

}  // namespace infini_train
