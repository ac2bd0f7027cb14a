#pragma once

#include <memory>
#include <string>

#include "example/common/origin.h"
#include "infini_train/models/transformer.h"

// The model of a run, from its files at the start to those that it is written to at the end.
namespace infini_train::example {

// With its weights, and with the adapters of the checkpoint or the LoRA flags. Before it allocates anything,
// it checks that WriteOutputs can succeed.
std::unique_ptr<models::Transformer> BuildModel(const Origin& origin, const models::TransformerConfig& config,
                                                Device device, DType dtype);

// For the log: its source, its size and any adapters.
std::string DescribeModel(const models::Transformer& model, const Origin& origin);

// Whichever of --lora_save_path, --export_hf and --export_llmc are given.
void WriteOutputs(const models::Transformer& model, const Origin& origin);

}  // namespace infini_train::example
