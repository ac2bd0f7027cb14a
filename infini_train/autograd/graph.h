#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "infini_train/autograd/mode.h"
#include "infini_train/autograd/saved.h"
#include "infini_train/core/tensor.h"
#include "infini_train/kernels/kernels.h"

// How an op joins the graph: it computes its outputs, then records a closure for its backward pass.
//
//   Record("mul", {a, b}, {out}, [a = Saved(a), b = Saved(b)](Gradients& grads) {
//     if (grads.Needs(0)) grads.Add(0, grads.output() * *b);
//     if (grads.Needs(1)) grads.Add(1, grads.output() * *a);
//   });
namespace infini_train::autograd {

// A backward closure's view of the running pass.
class Gradients {
 public:
  // The gradient of an output. Undefined for one that nothing used; at least one is defined.
  virtual const Tensor& output(int index = 0) const = 0;
  virtual bool Needs(int input) const = 0;

  // Contributes to an input's gradient, if it needs one. The engine undoes any broadcast, cast or move
  // between devices that separates `grad` from the input.
  virtual void Add(int input, Tensor grad) = 0;
  // A contiguous tensor like the input, for a kernel to write its contribution into. For a parameter this
  // is the gradient buffer itself, so nothing is copied. Undefined if the input needs no gradient.
  virtual kernels::Destination Into(int input) = 0;
  // Calls `write(Into(input))` if the input needs a gradient. For a weight, on which nothing else in the pass
  // depends, the call may be put off until after it: see BackwardOptions. So capture by value.
  virtual void WriteLater(int input, std::function<void(const kernels::Destination&)> write) = 0;

 protected:
  ~Gradients() = default;
};

using BackwardFunction = std::function<void(Gradients&)>;

// An input of a node: where its gradient goes, and what that gradient must look like.
struct Edge {
  explicit Edge(const Tensor& input);

  // Has the gradient travel as `cheaper`, if the node that it goes to can read that.
  void PreferDType(DType cheaper);

  std::shared_ptr<AutogradState> source;  // Null if the input needs no gradient.
  Shape shape;
  DType dtype = DType::kFloat32;
  Device device;
};

struct NodeTraits {
  // False for a node that only joins graphs. Its tensors hold no results, so op hooks pass it over.
  bool is_op = true;
  // Whether its closure takes the outputs' gradients in any floating dtype, not only in the outputs' own.
  bool reads_any_dtype = false;
};

class Node {
 public:
  // Becomes the source of `outputs`. `name` must outlive the node.
  static void Attach(std::string_view name, std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                     BackwardFunction backward, NodeTraits traits = {});
  ~Node();

  std::string_view name;
  ProfileScope::Path scope = ProfileScope::Current();
  uint64_t sequence = 0;  // Greater than that of every node that it depends on.
  std::vector<Edge> inputs;
  int output_count = 0;
  NodeTraits traits;
  BackwardFunction backward;  // Empty once it has run, which frees what it saved.
};

// Whether an op on these would be recorded. Undefined tensors are ignored.
bool IsRecording(std::span<const Tensor> inputs);
inline bool IsRecording(std::initializer_list<Tensor> inputs) { return IsRecording(std::span(inputs)); }

// Outputs must be new handles, not the inputs' own.
template <typename Closure>
void Record(std::string_view name, std::initializer_list<Tensor> inputs,
            std::initializer_list<Tensor> outputs, Closure&& backward, NodeTraits traits = {}) {
  if (IsRecording(inputs)) Node::Attach(name, inputs, outputs, std::forward<Closure>(backward), traits);
}

}  // namespace infini_train::autograd
