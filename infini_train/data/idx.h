#pragma once

#include <filesystem>

#include "infini_train/core/tensor.h"

namespace infini_train::data {

// An IDX file of unsigned bytes, plain or gzipped, such as MNIST's, as a uint8 tensor. At most 16 GiB.
Tensor ReadIdx(const std::filesystem::path& path);

}  // namespace infini_train::data
