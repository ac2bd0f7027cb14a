#pragma once

#include <memory>
#include <string>

#include "infini_train/data/dataset.h"
#include "infini_train/models/source.h"
#include "infini_train/models/transformer.h"
#include "infini_train/train/trainer.h"

// Turns flags into the library's objects.
namespace infini_train::example {

DType ChooseDType(Device device);

models::ModelSource OpenModel(std::string_view family);

// The tokenizer of --tokenizer or --tokenizer_bin, or else the model's. Null if there is none, or no use for
// it.
std::shared_ptr<const data::Tokenizer> OpenTokenizer(const models::ModelSource& source);

// The source's configuration. A fresh tiny model takes the tokenizer's vocabulary.
models::TransformerConfig ChooseConfig(const models::ModelSource& source, const data::Tokenizer* tokenizer);

// From whichever of the two patterns is given; null if neither is. Without a tokenizer, text is read as
// bytes.
std::shared_ptr<const data::Dataset> OpenDataset(const std::string& text, const std::string& token_files,
                                                 const data::Tokenizer* tokenizer,
                                                 const models::TransformerConfig& config);

optim::OptimizerOptions ChooseOptimizerOptions(DType dtype);
train::TrainerOptions ChooseTrainerOptions(DType dtype, std::shared_ptr<const data::Dataset> validation_data);

}  // namespace infini_train::example
