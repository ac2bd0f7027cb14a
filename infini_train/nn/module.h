#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "infini_train/core/profiler.h"
#include "infini_train/core/tensor.h"
#include "infini_train/nn/shard.h"

namespace infini_train::nn {

// A parameter's starting values: normally distributed, or all `mean` if `stddev` is zero.
struct Init {
  double mean = 0;
  double stddev = 0;
};

struct Parameter {
  std::string name;
  Tensor value;
  // The shape in files and state dicts. `value` may have more rows: padding that stays zero.
  Shape shape = value.shape();
  Init init;
  // For optim::Muon: the row counts of the hidden layers' matrices that are stacked in this one. Embeddings
  // and heads have none.
  std::vector<int64_t> hidden_rows = shape.rank() == 2 ? std::vector{shape[0]} : std::vector<int64_t>();
  // Set if `value` is a rank's flat share of a larger parameter, which `hidden_rows` then describes.
  std::optional<Shard> shard;

  // `like`, which is shaped as `value` is, without the padding.
  Tensor Unpadded(const Tensor& like) const { return like.Alias(shape, like.strides(), like.offset()); }
  // Likewise, as a part of the whole parameter.
  Part PartOf(const Tensor& like) const { return shard ? Part(*shard, like) : Part(Unpadded(like)); }
  // Converts or moves `value`, for every module that holds it.
  void MoveTo(DType dtype, Device device) const;
};

using StateDict = std::map<std::string, Tensor>;

// Copies each tensor of `from` into its namesake. Nothing is copied unless all names and shapes agree.
void CopyState(const StateDict& to, const StateDict& from);

class Module;

// A child's place in its parent.
struct Slot {
  std::string name;
  std::shared_ptr<Module> module;
  bool (*accepts)(const Module&);
};

// A module's handle to one of its children. It follows the child through Module::Replace.
template <typename T>
class Child;

// A tree of named layers and their parameters. A module is built as shapes only, which costs no memory,
// and gets its values from Initialize, or from Allocate and a loader.
//
//   class Mlp : public nn::Module {
//    public:
//     Tensor Forward(const Tensor& x) const { return down_(Relu(up_(x))); }
//
//    private:
//     nn::Child<nn::Linear> up_ = AddChild<nn::Linear>("up", 784, 256);
//     nn::Child<nn::Linear> down_ = AddChild<nn::Linear>("down", 256, 10);
//   };
class Module {
 public:
  Module() = default;
  virtual ~Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  // Gives starting values to each parameter that has none. They depend on the seed, name and place alone.
  void Initialize(Device device = {}, uint64_t seed = 0);
  // Gives zeros to each parameter that has no values.
  void Allocate(Device device = {});

  // Moves or converts the parameters. Do it before making an optimizer for them.
  void To(Device device);
  void To(DType dtype);

  // Switches layers such as Dropout, here and below, between training, which is the default, and evaluation.
  void Train(bool training = true);
  void Eval() { Train(false); }
  bool training() const { return training_; }

  // With dotted names, in the order of their making. A tied parameter appears once, under its first name.
  std::vector<Parameter> Parameters() const;
  int64_t ParameterCount() const;
  // That of the first parameter.
  Device device() const { return Parameters().at(0).value.device(); }
  // Views of the parameters without their padding. Writing to one changes the module.
  StateDict State() const;
  // The same, as parts of the whole parameters, for a module that may be one rank's share of a model.
  PartDict Parts() const;
  void LoadState(const StateDict& state) { CopyState(State(), state); }

  // Every module below this one, with dotted names, parents first.
  std::vector<std::pair<std::string, std::shared_ptr<Module>>> Descendants() const;
  // The one with this dotted name.
  Module& Descendant(std::string_view name) const;
  // Puts another module, of the same class or a derived one, in a descendant's place.
  void Replace(std::string_view name, std::shared_ptr<Module> module);

  // Hooks around Forward, where that is called through a Child or nn::Call. They get the tensors among its
  // arguments and its result. For the gradients, give those to autograd::OnGradient.
  using Tensors = std::span<const Tensor>;
  HookHandle BeforeForward(std::function<void(Tensors inputs)> hook) {
    return before_forward_.Add(std::move(hook));
  }
  HookHandle AfterForward(std::function<void(Tensors inputs, Tensors outputs)> hook) {
    return after_forward_.Add(std::move(hook));
  }

 protected:
  // `rows` is the first dimension with padding, where the parameter needs some.
  Tensor AddParameter(std::string name, const Shape& shape, Init init, int64_t rows = 0);
  // Adds a parameter of another module under a second name, which ties the two.
  Tensor AddParameter(Parameter parameter);
  // Swaps one of this module's own parameters for a copy, which nothing else is tied to.
  Tensor UntieParameter(const Tensor& value);

  template <typename T, typename... Args>
  Child<T> AddChild(std::string name, Args&&... args) {
    const auto accepts = [](const Module& module) { return dynamic_cast<const T*>(&module) != nullptr; };
    return Child<T>(AddSlot({std::move(name), std::make_shared<T>(std::forward<Args>(args)...), accepts}));
  }

 private:
  template <typename T, typename... Args>
  friend auto Call(T& module, Args&&... args);

  const Slot* AddSlot(Slot slot);
  void CheckNewName(const std::string& name) const;

  std::vector<Parameter> parameters_;
  std::deque<Slot> children_;  // A deque keeps the addresses that Child holds.
  bool training_ = true;
  Hooks<void(Tensors)> before_forward_;
  Hooks<void(Tensors, Tensors)> after_forward_;
};

// What hooks see of an argument or result: a tensor, or those of a container, a tuple or a struct of two.
template <typename T>
void CollectTensors(const T& value, std::vector<Tensor>& found) {
  if constexpr (std::is_same_v<T, Tensor>) {
    found.push_back(value);
  } else if constexpr (requires { found.push_back(*value.begin()); }) {
    found.insert(found.end(), value.begin(), value.end());
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    std::apply([&](const auto&... parts) { (CollectTensors(parts, found), ...); }, value);
  } else if constexpr (std::is_aggregate_v<T> && sizeof(T) == 2 * sizeof(Tensor) &&
                       requires { T{found[0], found[1]}; }) {
    const auto& [first, second] = value;
    found.insert(found.end(), {first, second});
  }
}

// module.Forward(args...), between the module's hooks.
template <typename T, typename... Args>
auto Call(T& module, Args&&... args) {
  const Module& base = module;
  if (base.before_forward_.empty() && base.after_forward_.empty())
    return module.Forward(std::forward<Args>(args)...);
  std::vector<Tensor> inputs, outputs;
  (CollectTensors(args, inputs), ...);
  base.before_forward_.ForEach([&](const auto& hook) { hook(inputs); });
  const auto finish = [&] { base.after_forward_.ForEach([&](const auto& hook) { hook(inputs, outputs); }); };
  if constexpr (std::is_void_v<decltype(module.Forward(std::forward<Args>(args)...))>) {
    module.Forward(std::forward<Args>(args)...);
    finish();
  } else {
    auto result = module.Forward(std::forward<Args>(args)...);
    CollectTensors(result, outputs);
    finish();
    return result;
  }
}

template <typename T>
class Child {
 public:
  // No child, for a layer that a configuration leaves out.
  Child() = default;
  explicit Child(const Slot* slot) : slot_(slot) {}

  // Keeps the child's profile scope open to the end of the expression that calls it.
  struct Visit {
    T* operator->() const { return module; }
    T* module;
    ProfileScope scope;
  };

  explicit operator bool() const { return slot_ != nullptr; }
  T& operator*() const { return static_cast<T&>(*slot_->module); }
  Visit operator->() const { return {&**this, ProfileScope(slot_->name)}; }

  template <typename... Args>
  auto operator()(Args&&... args) const {
    const ProfileScope scope(slot_->name);
    return nn::Call(**this, std::forward<Args>(args)...);
  }

 private:
  const Slot* slot_ = nullptr;
};

}  // namespace infini_train::nn
