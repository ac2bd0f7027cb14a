#pragma once

// The files of a Hugging Face model folder and of a PEFT adapter folder.
namespace infini_train::models {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kGenerationFile = "generation_config.json";
inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kShardIndexFile = "model.safetensors.index.json";
inline constexpr const char* kPickleFile = "pytorch_model.bin";
inline constexpr const char* kPickleIndexFile = "pytorch_model.bin.index.json";

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";
inline constexpr const char* kAdapterPickleFile = "adapter_model.bin";

}  // namespace infini_train::models
