#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "infini_train/data/samples.h"

namespace infini_train::mnist {

inline constexpr int64_t kSide = 28;
inline constexpr int64_t kClasses = 10;

// The "train" or "t10k" images, as uint8 (1, 28, 28), each with its int64 label.
std::shared_ptr<data::TensorDataset> ReadSplit(const std::filesystem::path& folder, std::string_view split);

}  // namespace infini_train::mnist
