#pragma once

#include <vector>

#include "infini_train/optim/parameter_store.h"

namespace infini_train::optim {

// Moves the trainable parameters into one float32 buffer, and their gradients into another, so that work
// on all of them is a kernel or two. Matrices come first, then vectors, which weight decay spares.
class FlatParameters final : public ParameterStore {
 public:
  // `hidden_apart` puts the hidden matrices last, and those of one shape in one stretch. Without it, none
  // counts as hidden.
  explicit FlatParameters(const std::vector<nn::Parameter>& parameters, bool hidden_apart = false);

  Device device() const override { return weights_.device(); }
  Tensor NewBuffer(bool with_hidden) const override;
  std::vector<nn::Parameter> Views(const Tensor& buffer, bool with_hidden) const override;
  void ZeroGrad() override;
  Tensor SquaredGradNorm() override;
  void Update(const std::function<void(const Stretch&)>& update) override;

 private:
  struct Range {
    int64_t offset = 0;
    int64_t length = 0;
    bool decays = false;
    Stack hidden;

    Tensor Of(const Tensor& buffer) const {
      return buffer.defined() ? buffer.Alias({length}, {1}, offset) : buffer;
    }
  };

  struct Entry {
    nn::Parameter parameter;
    Range range;

    Tensor In(const Tensor& buffer) const;
  };

  // The longest ranges whose parameters all have a gradient.
  std::vector<Range> RangesWithGrad() const;

  std::vector<Entry> entries_;
  Tensor weights_;
  Tensor grads_;
};

}  // namespace infini_train::optim
