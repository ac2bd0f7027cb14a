#pragma once

#include "infini_train/nn/layers.h"
#include "infini_train/ops/decode.h"

// Layers with int8 weights, which generate text from half the bytes of 16-bit ones. They cannot learn.
namespace infini_train::nn {

class Int8Linear final : public Linear {
 public:
  // With `weight` in place of the layer's own.
  Int8Linear(const Linear& layer, const Int8Matrix& weight);

  Tensor Forward(const Tensor& x) const override;
  const Tensor& scales() const { return scales_; }

 private:
  Tensor scales_;
};

// Some of a head's inputs are hundreds of times the others, and their weights hardly differ between classes.
// Rounding those as they are would drown the logits, so each column is first centred and scaled.
class Int8Classifier final : public Classifier {
 public:
  // With `weight` (classes, inputs) in place of the layer's own.
  Int8Classifier(const Classifier& layer, const Tensor& weight);

  // In float32.
  Tensor Forward(const Tensor& x) const override;
  Tensor Loss(const Tensor& x, const Tensor& targets, Reduction reduction) const override;

 private:
  struct Rounded;
  Int8Classifier(const Classifier& layer, const Rounded& rounded);

  Tensor scales_, column_means_, column_scales_;
};

// Swaps each Linear and Classifier that has values for an int8 one, with any adapters merged in. Embeddings
// stay as they are, also one that was tied to a Classifier.
void QuantizeToInt8(Module& model);

}  // namespace infini_train::nn
