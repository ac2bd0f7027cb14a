#pragma once

#include <cstdint>
#include <vector>

#include "infini_train/io/llmc_header.h"
#include "infini_train/models/names.h"

// The layout of llm.c's weight files, for loading and export alike.
namespace infini_train::models {

inline constexpr int32_t kLlmcFloat32Version = 3;
inline constexpr int32_t kLlmcBFloat16Version = 5;

// The tensors in the order and orientation of the file. Padding follows the first, the token embedding.
std::vector<HubTensor> LlmcTensors(const TransformerConfig& config);

// The model that a GPT-2 header describes, and the float32 header of a model, which must be of that kind.
TransformerConfig LlmcGpt2Config(const io::LlmcHeader& header);
io::LlmcHeader LlmcGpt2Header(const TransformerConfig& config);
// The rows of padding in a GPT-2 file's token embedding.
inline int64_t LlmcPaddingRows(const io::LlmcHeader& header) {
  return int64_t{header.fields[5]} - header.fields[1];
}

}  // namespace infini_train::models
