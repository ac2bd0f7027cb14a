#pragma once

#include <functional>
#include <vector>

#include "infini_train/nn/module.h"

namespace infini_train::optim {

// Where an optimizer finds weights and gradients: all in one place, or divided among ranks.
class ParameterStore {
 public:
  // How each parameter of a stretch divides into hidden matrices: see nn::Parameter::hidden_rows.
  struct Stack {
    std::vector<int64_t> rows;
    int64_t columns = 0;
    int64_t pitch = 0;  // From one parameter to the next.

    auto operator<=>(const Stack&) const = default;
  };

  // Weights that lie together and are treated alike.
  struct Stretch {
    Tensor weight;
    Tensor mirror;  // Their 16-bit copy; undefined if there is none to keep up to date.
    Tensor grad;
    int64_t offset = 0;  // In buffers from NewBuffer.
    bool decays = false;
    Stack hidden;  // Without rows, unless these are hidden matrices.

    // Set for a share of one parameter. `assemble` is collective: from each rank's share of some values, it
    // makes the whole matrix.
    const nn::Shard* shard = nullptr;
    std::function<Tensor(const Tensor&)> assemble;
  };

  virtual ~ParameterStore() = default;

  virtual Device device() const = 0;
  // Among the ranks, which all keep the same scalars such as the count of updates.
  virtual nn::Copy copy() const { return {}; }
  virtual void MaxOverRanks(const Tensor& /*x*/) const {}

  // A zero for each weight. Without `with_hidden`, it ends before those of the hidden matrices.
  virtual Tensor NewBuffer(bool with_hidden) const = 0;
  // The parameters that have a place in such a buffer, with that place for their value.
  virtual std::vector<nn::Parameter> Views(const Tensor& buffer, bool with_hidden) const = 0;

  virtual void ZeroGrad() = 0;
  // The sum of the squares of the whole model's gradient.
  virtual Tensor SquaredGradNorm() = 0;
  // Has `update` change all weights that have a gradient, and passes the new values on to their users.
  virtual void Update(const std::function<void(const Stretch&)>& update) = 0;
};

}  // namespace infini_train::optim
