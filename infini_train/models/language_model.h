#pragma once

#include "infini_train/models/dropout.h"
#include "infini_train/nn/module.h"
#include "infini_train/ops/loss.h"

namespace infini_train::models {

struct KvCache;

// Sequences of token ids on the model's device.
struct Tokens {
  Tensor ids;  // (batch, length)
  // For rows that hold several examples: each token's position within its own. Otherwise undefined.
  Tensor positions;
  // For generation: what came before these tokens, which join it.
  KvCache* cache = nullptr;
  PassDropout dropout;
};

// What the Trainer and generation need from a model.
class LanguageModel : public nn::Module {
 public:
  // The cross-entropy of `targets` (batch, length), of which negative ones are left out.
  virtual Tensor Loss(const Tokens& tokens, const Tensor& targets, Reduction reduction) const = 0;
  // (batch, vocabulary)
  virtual Tensor NextTokenLogits(const Tensor& ids) const = 0;
  // The logits (count, vocabulary) that follow the tokens with the flat indices `places`, or all tokens if
  // that is undefined. They are float32 or wider. Call it under NoGrad.
  virtual Tensor LogitsAt(const Tokens& /*tokens*/, const Tensor& /*places*/) const {
    Fail("this model cannot generate text: it does not override LogitsAt");
  }

  virtual int64_t max_length() const = 0;
  // Of forward and backward together, to report how much of the device is used. 0 if unknown.
  virtual double TrainingFlopsPerToken(int64_t /*length*/) const { return 0; }
};

}  // namespace infini_train::models
