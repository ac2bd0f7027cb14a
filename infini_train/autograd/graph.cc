#include "infini_train/autograd/graph.h"

#include <algorithm>
#include <atomic>

#include "infini_train/autograd/hooks.h"

namespace infini_train::autograd {

Edge::Edge(const Tensor& input) {
  if (!input.defined()) return;
  source = input.autograd();
  shape = input.shape();
  dtype = input.dtype();
  device = input.device();
}

void Edge::PreferDType(DType cheaper) {
  if (source != nullptr && source->node != nullptr && source->node->traits.reads_any_dtype) dtype = cheaper;
}

void Node::Attach(std::string_view name, std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                  BackwardFunction backward, NodeTraits traits) {
  static std::atomic<uint64_t> next_sequence = 0;
  const auto node = std::make_shared<Node>();
  node->name = name;
  node->sequence = next_sequence++;
  node->inputs = std::vector<Edge>(inputs.begin(), inputs.end());
  node->traits = traits;
  node->backward = std::move(backward);
  for (const Tensor& output : outputs) {
    const int index = node->output_count++;
    if (!output.defined() || !IsFloating(output.dtype())) continue;
    INFINI_CHECK(!output.requires_grad(), "[{}] recorded an output that already has a history", name);
    output.set_requires_grad().autograd()->node = node;
    output.autograd()->output = index;
  }
  if (!traits.is_op) return;
  OpHooks().ForEach([&](const OpHook& hook) {
    const NoGrad no_grad;
    hook({name, inputs, outputs});
  });
}

// Frees the nodes that only this one keeps alive in a loop. Left to the destructors, a deep graph would
// recurse through the whole stack.
Node::~Node() {
  std::vector<Edge> edges = std::move(inputs);
  while (!edges.empty()) {
    const std::shared_ptr<AutogradState> source = std::move(edges.back().source);
    edges.pop_back();
    if (source.use_count() != 1 || source->node.use_count() != 1) continue;
    std::vector<Edge>& orphans = source->node->inputs;
    std::move(orphans.begin(), orphans.end(), std::back_inserter(edges));
    orphans.clear();
  }
}

bool IsRecording(std::span<const Tensor> inputs) {
  return current_mode.record && std::any_of(inputs.begin(), inputs.end(), [](const Tensor& input) {
           return input.defined() && input.requires_grad();
         });
}

}  // namespace infini_train::autograd
