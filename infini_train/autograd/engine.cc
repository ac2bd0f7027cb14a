#include "infini_train/autograd/engine.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "infini_train/autograd/graph.h"
#include "infini_train/autograd/hooks.h"
#include "infini_train/kernels/raw.h"

namespace infini_train {
namespace {

using autograd::Edge;
using autograd::Node;

// A leaf's gradient buffer, which this makes if there is none.
raw::Destination LeafDestination(const Edge& edge) {
  AutogradState& leaf = *edge.source;
  if (!leaf.grad_buffer.defined()) leaf.grad_buffer = Tensor::Empty(edge.shape, edge.dtype, edge.device);
  return {leaf.grad_buffer, std::exchange(leaf.has_grad, true)};
}

// One call of Backward. Nodes run from the newest to the oldest, so each runs after all its consumers.
class BackwardPass final : public autograd::Gradients {
 public:
  explicit BackwardPass(BackwardOptions options)
      : options_(options), outer_(std::exchange(innermost_, this)) {
    if (outer_ != nullptr && options_.postponed == nullptr) options_.postponed = outer_->options_.postponed;
  }
  ~BackwardPass() { innermost_ = outer_; }

  void Run(const std::vector<Edge>& roots, std::span<const Tensor> grads) {
    Discover(roots);
    for (size_t i = 0; i < roots.size(); ++i) Deliver(roots[i], grads[i]);
    SignalLeaves(roots);
    while (!tasks_.empty()) {
      running_ = std::move(tasks_.extract(std::prev(tasks_.end())).mapped());
      RunNode(*running_.node);
      SignalLeaves(running_.node->inputs);
    }
  }

  const Tensor& output(int index) const override { return running_.output_grads.at(index); }
  bool Needs(int input) const override { return running_.node->inputs.at(input).source != nullptr; }
  void Add(int input, Tensor grad) override { Deliver(running_.node->inputs.at(input), std::move(grad)); }
  raw::Destination Into(int input) override {
    return Needs(input) ? DestinationOf(running_.node->inputs[input]) : raw::Destination();
  }
  void WriteLater(int input, std::function<void(const raw::Destination&)> write) override {
    if (!Needs(input)) return;
    const Edge& edge = running_.node->inputs[input];
    // A weight has its buffer already. The leaves that Recompute makes, and reads at once, do not.
    if (options_.postponed == nullptr || !edge.source->grad_buffer.defined() || PendingGrad(*edge.source)) {
      return write(Into(input));
    }
    options_.postponed->emplace_back([edge, write = std::move(write), path = running_.node->scope] {
      const ProfileScope scope(path);
      write(LeafDestination(edge));
    });
  }

 private:
  struct Task {
    Node* node = nullptr;
    std::vector<Tensor> output_grads;
    std::vector<const Edge*> hooked_outputs;
  };

  // Finds the nodes that the roots depend on, and counts the uses of each leaf among them.
  void Discover(const std::vector<Edge>& roots) {
    std::vector<const std::vector<Edge>*> unvisited = {&roots};
    while (!unvisited.empty()) {
      const std::vector<Edge>& edges = *unvisited.back();
      unvisited.pop_back();
      for (const Edge& edge : edges) {
        if (edge.source == nullptr) continue;
        Node* node = edge.source->node.get();
        if (node == nullptr) {
          ++leaf_uses_[edge.source.get()];
          if (!edge.source->grad_hooks.empty()) hooked_leaves_.try_emplace(edge.source.get());
          continue;
        }
        if (!tasks_.contains(node->sequence)) {
          INFINI_CHECK(node->backward, "[{}] backward has already run and freed this graph; see retain_graph",
                       node->name);
          tasks_[node->sequence] = {node, std::vector<Tensor>(node->output_count)};
          unvisited.push_back(&node->inputs);
        }
        if (!edge.source->grad_hooks.empty()) {
          std::vector<const Edge*>& hooked = tasks_[node->sequence].hooked_outputs;
          hooked.resize(node->output_count);
          hooked[edge.source->output] = &edge;
        }
      }
    }
  }

  void RunNode(Node& node) {
    const ProfileScope scope(node.scope);
    std::vector<Tensor>& grads = running_.output_grads;
    for (const Edge* edge : running_.hooked_outputs) {
      if (edge != nullptr) ApplyHooks(*edge, grads[edge->source->output]);
    }
    const bool has_work = std::any_of(grads.begin(), grads.end(), std::mem_fn(&Tensor::defined));
    try {
      if (has_work) node.backward(*this);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      Fail("[{} backward] {}", node.name, error.what());
    }
    if (has_work && node.traits.is_op)
      autograd::OpBackwardHooks().ForEach(
          [&](const auto& hook) { hook({node.name, InputGrads(node), grads}); });
    grads.clear();
    if (!options_.retain_graph) node.backward = nullptr;
  }

  void SignalLeaves(const std::vector<Edge>& edges) {
    for (const Edge& edge : edges) {
      AutogradState* leaf = edge.source.get();
      if (leaf == nullptr || leaf->node != nullptr || --leaf_uses_[leaf] > 0) continue;
      if (auto held = hooked_leaves_.extract(leaf)) {
        ApplyHooks(edge, held.mapped());
        Deliver(edge, std::move(held.mapped()));
      }
      if (options_.signal_leaves && options_.postponed == nullptr && leaf->on_grad_ready)
        leaf->on_grad_ready();
    }
  }

  static void ApplyHooks(const Edge& edge, Tensor& grad) {
    if (!grad.defined()) return;
    edge.source->grad_hooks.ForEach([&](const auto& hook) {
      const Tensor other = hook(grad);
      if (!other.defined()) return;
      INFINI_CHECK(other.shape() == edge.shape && other.device() == edge.device,
                   "[hook] a gradient of shape {} on {} cannot replace one of shape {} on {}", other.shape(),
                   other.device(), edge.shape, edge.device);
      grad = raw::Cast(other, grad.dtype());
    });
  }

  std::vector<Tensor> InputGrads(const Node& node) {
    std::vector<Tensor> grads(node.inputs.size());
    for (size_t i = 0; i < grads.size(); ++i) {
      AutogradState* source = node.inputs[i].source.get();
      if (source == nullptr) continue;
      const Tensor* pending = PendingGrad(*source);
      grads[i] = pending != nullptr ? *pending : source->has_grad ? source->grad_buffer : Tensor();
    }
    return grads;
  }

  // Where this pass collects a gradient. Null for a leaf without hooks, whose own buffer does.
  Tensor* PendingGrad(AutogradState& source) {
    if (source.node != nullptr) return &tasks_.at(source.node->sequence).output_grads[source.output];
    const auto held = hooked_leaves_.find(&source);
    return held != hooked_leaves_.end() ? &held->second : nullptr;
  }

  raw::Destination DestinationOf(const Edge& edge) {
    Tensor* pending = PendingGrad(*edge.source);
    if (pending == nullptr) return LeafDestination(edge);
    Tensor& grad = *pending;
    const bool accumulate = grad.defined();
    if (!grad.defined()) {
      grad = Tensor::Empty(edge.shape, edge.dtype, edge.device);
    } else if (!grad.IsSoleOwner() || !grad.is_contiguous() || grad.dtype() != edge.dtype) {
      // Another input may have been handed the same tensor, or have asked for another dtype.
      grad = raw::Clone(grad, edge.dtype, edge.device);
    }
    return {grad, accumulate};
  }

  void Deliver(const Edge& edge, Tensor grad) {
    if (edge.source == nullptr || !grad.defined()) return;
    INFINI_CHECK(BroadcastShapes("backward", edge.shape, grad.shape()) == grad.shape(),
                 "a gradient of shape {} does not belong to a tensor of shape {}", grad.shape(), edge.shape);
    if (grad.device() != edge.device) grad = raw::Clone(grad, grad.dtype(), edge.device);

    const bool fits = grad.shape() == edge.shape && grad.dtype() == edge.dtype;
    if (Tensor* pending = PendingGrad(*edge.source); fits && pending != nullptr && !pending->defined()) {
      *pending = std::move(grad);
    } else {
      raw::SumInto(DestinationOf(edge), grad);
    }
  }

  static inline thread_local const BackwardPass* innermost_ = nullptr;

  BackwardOptions options_;
  const BackwardPass* const outer_;
  std::map<uint64_t, Task> tasks_;  // By sequence number.
  std::unordered_map<AutogradState*, int64_t> leaf_uses_;
  std::unordered_map<AutogradState*, Tensor> hooked_leaves_;
  Task running_;
};

}  // namespace

void Backward(const Tensor& loss, BackwardOptions options) {
  INFINI_CHECK(loss.requires_grad(), "[backward] this tensor depends on nothing that requires a gradient");
  INFINI_CHECK(loss.numel() == 1, "[backward] shape {} is not a single value; pass its gradient too",
               loss.shape());
  const Tensor one = loss.NewEmpty(loss.shape());
  raw::Fill(one, 1);
  Backward({&loss, 1}, {&one, 1}, options);
}

void Backward(std::span<const Tensor> results, std::span<const Tensor> grads, BackwardOptions options) {
  INFINI_CHECK(results.size() == grads.size(), "[backward] got {} results and {} gradients", results.size(),
               grads.size());
  for (size_t i = 0; i < results.size(); ++i) {
    INFINI_CHECK(!grads[i].defined() || grads[i].shape() == results[i].shape(),
                 "[backward] a result of shape {} got a gradient of shape {}", results[i].shape(),
                 grads[i].shape());
  }
  const autograd::ModeGuard plain({.record = false});
  BackwardPass(options).Run(std::vector<Edge>(results.begin(), results.end()), grads);
}

}  // namespace infini_train
