#pragma once

#include <memory>

#include "infini_train/autograd/mode.h"
#include "infini_train/models/source.h"
#include "infini_train/models/transformer.h"
#include "infini_train/ops/create.h"
#include "test/fuzz/target.h"

namespace infini_train::fuzz {

// So small that their files are mostly metadata.
inline models::TransformerConfig LeastGpt2() {
  return {.vocab_size = 3, .max_length = 2, .layers = 1, .width = 2, .heads = 1};
}
inline models::TransformerConfig LeastLlama() {
  return models::WithLlamaLayers(LeastGpt2(), {.theta = 500000, .factor = 8});
}

inline models::ModelSource FreshSource(const models::TransformerConfig& config) {
  return {{config}, "fresh", "fresh"};
}

// Loads the weights, and runs a token through them.
inline void UseModel(const models::ModelSource& source) {
  const models::Transformer model(source.config());
  source.LoadInto(model);
  const NoGrad no_grad;
  Require(model.NextTokenLogits(Zeros({1, 1}, DType::kInt64)).shape() ==
          Shape{1, source.config().vocab_size});
}

}  // namespace infini_train::fuzz
