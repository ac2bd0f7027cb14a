#pragma once

#include <filesystem>

#include "infini_train/nn/module.h"

// Named tensors in one safetensors file, as PyTorch's safetensors package reads and writes them.
namespace infini_train::io {

// Replaces `path` atomically. A tied parameter is stored once, under its first name.
void SaveWeights(const nn::Module& module, const std::filesystem::path& path);

// The file must hold the module's parameters and nothing else, in any floating dtype; otherwise the module
// stays as it was. Parameters that have no memory yet get it on `device`.
void LoadWeights(nn::Module& module, const std::filesystem::path& path, Device device = {});

// All of a file's tensors, in their own dtypes.
nn::StateDict ReadSafetensors(const std::filesystem::path& path, Device device = {});

}  // namespace infini_train::io
