#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "infini_train/core/profiler.h"

namespace infini_train::train {

// For Perfetto or chrome://tracing: a track of modules above a track of kernels.
void WriteChromeTrace(const std::vector<KernelRecord>& records, const std::filesystem::path& path);

// Two tables, longest first: time per step by kernel and by module, with the rates achieved. Modules whose
// names differ only in a number, as the blocks' do, are added up.
std::string SummarizeProfile(const std::vector<KernelRecord>& records, int64_t steps);

}  // namespace infini_train::train
