#pragma once

#include <vector>

#include "infini_train/nn/module.h"

namespace infini_train::optim {

// Moves the trainable parameters into one float32 buffer, and their gradients into another, so that work
// on all of them is a kernel or two. Matrices come first, then vectors, which weight decay spares.
class FlatParameters {
 public:
  // How each parameter of a range divides into hidden matrices: see nn::Parameter::hidden_rows.
  struct Stack {
    std::vector<int64_t> rows;
    int64_t columns = 0;
    int64_t pitch = 0;  // From one parameter to the next.

    auto operator<=>(const Stack&) const = default;
  };

  // A stretch of the buffers.
  struct Range {
    int64_t offset = 0;
    int64_t length = 0;
    bool decays = false;
    Stack hidden;  // Without rows, unless the range holds hidden matrices that were set apart.

    bool IsIn(const Tensor& buffer) const { return offset + length <= buffer.numel(); }
    Tensor Of(const Tensor& buffer) const {
      return buffer.defined() ? buffer.Alias({length}, {1}, offset) : buffer;
    }
  };

  // `hidden_apart` puts the hidden matrices last, and those of one shape in one range.
  explicit FlatParameters(const std::vector<nn::Parameter>& parameters, bool hidden_apart = false);

  const Tensor& weights() const { return weights_; }
  const Tensor& grads() const { return grads_; }
  // Zeros that are laid out like the weights. They may end before the matrices that were set apart.
  Tensor NewBuffer(bool with_hidden = true) const;

  // The longest ranges whose parameters all have a gradient.
  std::vector<Range> RangesWithGrad() const;
  void ZeroGrad() const;

  // Views of a buffer from NewBuffer, by parameter name plus `suffix`.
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
