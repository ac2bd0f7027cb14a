#pragma once

#include <vector>

#include "infini_train/nn/module.h"

namespace infini_train::optim {

// Moves the trainable parameters into one float32 buffer, and their gradients into another, so that work
// on all of them is a kernel or two. Matrices come first, then vectors, which weight decay spares.
class FlatParameters {
 public:
  // A stretch of the buffers.
  struct Range {
    int64_t offset = 0;
    int64_t length = 0;
    bool decays = false;

    Tensor Of(const Tensor& buffer) const {
      return buffer.defined() ? buffer.Alias({length}, {1}, offset) : buffer;
    }
  };

  explicit FlatParameters(const std::vector<nn::Parameter>& parameters);

  const Tensor& weights() const { return weights_; }
  const Tensor& grads() const { return grads_; }
  Tensor NewBuffer() const;

  // The longest ranges whose parameters all have a gradient.
  std::vector<Range> RangesWithGrad() const;
  void ZeroGrad() const;

  // Views of a buffer that is laid out like the weights, by parameter name plus `suffix`.
  nn::StateDict Views(const Tensor& buffer, std::string_view suffix) const;

 private:
  struct Entry {
    nn::Parameter parameter;
    Range range;

    Tensor In(const Tensor& buffer) const;
  };

  std::vector<Entry> entries_;
  Tensor weights_;
  Tensor grads_;
};

}  // namespace infini_train::optim
