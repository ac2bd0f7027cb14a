#pragma once

#include <memory>
#include <string>

#include "infini_train/data/dataset.h"
#include "infini_train/models/config.h"
#include "infini_train/train/trainer.h"

// Turns flags into the library's objects.
namespace infini_train::example {

// Under --dtype float8, this is bfloat16, and training steps use float8 within that.
bool TrainsInFloat8();
DType ChooseDType(Device device);

// Each is null unless the flags name it.
struct Datasets {
  std::shared_ptr<const data::Dataset> training;
  std::shared_ptr<const data::Dataset> validation;
};

// Without a tokenizer, text is read as bytes.
Datasets OpenDatasets(const data::Tokenizer* tokenizer, const models::TransformerConfig& config,
                      const std::string& chat_date);

optim::OptimizerOptions ChooseOptimizerOptions(DType dtype);
train::TrainerOptions ChooseTrainerOptions(DType dtype, int data_parallel_ranks,
                                           std::shared_ptr<const data::Dataset> validation_data);

}  // namespace infini_train::example
