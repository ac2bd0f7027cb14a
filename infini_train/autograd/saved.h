#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "infini_train/core/tensor.h"

namespace infini_train::autograd {

class Recipe;

// A tensor that a backward closure holds on to. Reading it throws if it has been written since.
class Saved {
 public:
  // An undefined tensor is fine.
  explicit Saved(const Tensor& tensor);

  const Tensor& operator*() const;
  const Tensor* operator->() const { return &**this; }

 private:
  // Detached, so that a node that saves its own output is no cycle. With a recipe, only a shape until read.
  mutable Tensor tensor_;
  mutable uint64_t version_ = 0;
  std::shared_ptr<Recipe> recipe_;
};

// Trades time for memory. Ops within this object's scope that would save `value`, or a view of it, keep
// `make` instead, which runs once in backward, under the present Autocast, to compute the value again.
//
//   const Tensor y = Relu(x);
//   const Rebuildable cheap(y, [x = Saved(x)] { return Relu(*x); });
//   return Linear(y, weight);
class Rebuildable {
 public:
  Rebuildable(const Tensor& value, std::function<Tensor()> make);
  ~Rebuildable();
  Rebuildable(const Rebuildable&) = delete;
  Rebuildable& operator=(const Rebuildable&) = delete;

 private:
  friend class Saved;

  const Tensor value_;
  const uint64_t version_;
  const std::shared_ptr<Recipe> recipe_;
  const Rebuildable* const outer_;
};

}  // namespace infini_train::autograd
