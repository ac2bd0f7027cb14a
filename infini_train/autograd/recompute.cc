#include "infini_train/autograd/recompute.h"

#include "infini_train/autograd/draws.h"
#include "infini_train/autograd/engine.h"
#include "infini_train/autograd/graph.h"

namespace infini_train {

std::vector<Tensor> Recompute(TensorFunction function, const std::vector<Tensor>& inputs,
                              const std::vector<Tensor>& parameters) {
  // As inputs of the node, the parameters make it record when only they need gradients, and are signalled
  // as complete only once it has run.
  std::vector<Tensor> sources = inputs;
  sources.insert(sources.end(), parameters.begin(), parameters.end());
  if (!autograd::IsRecording(sources)) return function(inputs);

  const autograd::Mode mode = autograd::current_mode;
  const NoGrad no_grad;
  std::vector<Tensor> seeds;
  const auto recording = autograd::DrawScope::Record(seeds);
  std::vector<Tensor> outputs = function(inputs);
  for (Tensor& output : outputs) output = output.Detach();

  const auto backward =
      [function = std::move(function), mode, seeds, count = std::ssize(inputs),
       saved = std::vector<autograd::Saved>(sources.begin(), sources.end())](autograd::Gradients& grads) {
        std::vector<Tensor> leaves;
        for (int i = 0; i < std::ssize(saved); ++i) {
          const Tensor& source = *saved[i];  // Reading a parameter checks that it is as it was.
          if (i < count)
            leaves.push_back(source.defined() ? source.Detach().set_requires_grad(grads.Needs(i)) : source);
        }
        const autograd::ModeGuard as_before(mode);
        const auto same_draws = autograd::DrawScope::Replay(seeds);
        const std::vector<Tensor> results = function(leaves);
        std::vector<Tensor> result_grads(results.size());
        for (int i = 0; i < std::ssize(results); ++i) result_grads[i] = grads.output(i);
        Backward(results, result_grads, {.signal_leaves = false});
        for (int i = 0; i < count; ++i) {
          if (grads.Needs(i)) grads.Add(i, leaves[i].grad());
        }
      };
  autograd::Node::Attach("recompute", sources, outputs, backward);
  return outputs;
}

}  // namespace infini_train
