#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "infini_train/nn/module.h"

// Modules that hold others. ModuleList is in layers.h.
namespace infini_train::nn {

// Steps that each take the last one's result. A layer is named by its place among all steps, so weights have
// the names that they have in PyTorch's Sequential.
//
//   nn::Sequential mlp;
//   mlp.Add<nn::Linear>(784, 256).Add(Relu).Add<nn::Linear>(256, 10);
class Sequential : public Module {
 public:
  using Step = std::function<Tensor(const Tensor&)>;

  // A new module, made from `args`, whose Forward takes and returns a tensor.
  template <typename T, typename... Args>
  Sequential& Add(Args&&... args) {
    return Add(AddChild<T>(std::to_string(steps_.size()), std::forward<Args>(args)...));
  }
  // A function without parameters.
  Sequential& Add(Step step) {
    steps_.push_back(std::move(step));
    return *this;
  }

  Tensor Forward(Tensor x) const {
    for (const Step& step : steps_) x = step(x);
    return x;
  }

 private:
  std::vector<Step> steps_;
};

// Children with names that are known only at run time.
template <typename T>
class ModuleDict : public Module {
 public:
  template <typename... Args>
  const Child<T>& Add(const std::string& name, Args&&... args) {
    INFINI_CHECK(!name.empty() && name.find('.') == std::string::npos,
                 "'{}' cannot name a module: it is empty or holds a dot", name);
    const Child<T> child = AddChild<T>(name, std::forward<Args>(args)...);
    return items_[name] = child;
  }

  const Child<T>& operator[](const std::string& name) const {
    INFINI_CHECK(items_.contains(name), "there is no module named '{}'", name);
    return items_.at(name);
  }
  // Pairs of a name and a child, by name.
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  std::map<std::string, Child<T>> items_;
};

}  // namespace infini_train::nn
