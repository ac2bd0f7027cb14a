#include "infini_train/parallel/pipeline.h"

#include <algorithm>
#include <utility>

#include "infini_train/autograd/engine.h"
#include "infini_train/autograd/graph.h"
#include "infini_train/ops/ops.h"

namespace infini_train::parallel {
namespace {

using models::Residual;

// Ends a graph at `x`. Backward from the root, which holds none of the memory of `x`, starts with `grad`.
Tensor EndGraph(const Residual& x, const std::shared_ptr<Residual>& grad) {
  Tensor root = x.sum.NewEmpty({});
  const auto resume = [grad](autograd::Gradients& grads) {
    grads.Add(0, std::exchange(grad->sum, {}));
    grads.Add(1, std::exchange(grad->branch, {}));
  };
  autograd::Record("seam", {x.sum, x.branch}, {root}, resume, {.is_op = false});
  return root;
}

// Starts a graph at `x`, if it `needs_grad`. Backward leaves that gradient in `grad`.
Residual StartGraph(const Residual& x, bool needs_grad, const std::shared_ptr<Residual>& grad) {
  const Residual start{x.sum.Detach(), x.branch.defined() ? x.branch.Detach() : Tensor()};
  const Tensor leaf = Tensor::Empty({}, DType::kFloat32, Device::Meta()).set_requires_grad(needs_grad);
  const auto keep = [grad](autograd::Gradients& grads) { *grad = {grads.output(0), grads.output(1)}; };
  autograd::Record("seam", {leaf}, {start.sum, start.branch}, keep, {.is_op = false});
  return start;
}

}  // namespace

int Stages::FirstUnit(int stage) const {
  return stage == 0 ? 0 : 1 + stage * (layers_ / count_) + std::min(stage, layers_ % count_);
}

int Stages::StageOf(int unit) const {
  int stage = 0;
  while (unit >= EndUnit(stage)) ++stage;
  return stage;
}

Executor::Executor(const TensorSlice& slice, DataParallel& weights, const comm::ProcessGroup& ranks,
                   const Stages& stages, DType stream_dtype, const std::vector<models::Tokens>& micro_batches,
                   Finish finish)
    : slice_(slice),
      weights_(weights),
      ranks_(ranks),
      stages_(stages),
      stream_dtype_(stream_dtype),
      micro_batches_(micro_batches),
      finish_(std::move(finish)) {}

void Executor::Run(const std::vector<Task>& tasks) {
  for (const Task& task : tasks) {
    StagePass& pass = passes_[{task.stage, task.micro_batch}];
    switch (task.kind) {
      case Task::kReceiveInput:
        pass.input = Receive(task, task.stage - 1, pass);
        break;
      case Task::kForward:
        Forward(task, pass);
        break;
      case Task::kSendOutput:
        Send(std::exchange(pass.output, {}), task.stage + 1);
        break;
      case Task::kReceiveGrad:
        pass.after->sum = Receive(task, task.stage + 1, pass);
        break;
      case Task::kBackward:
      case Task::kInputGrad:
        Backward(task, pass);
        break;
      case Task::kSendGrad:
        Send(std::exchange(pass.before->sum, {}), task.stage - 1);
        break;
      case Task::kWeightGrad:
        WeightGrads(task, pass);
        break;
    }
  }
  for (comm::Work& work : sending_) work.Wait();
}

void Executor::Forward(const Task& task, StagePass& pass) {
  const models::Tokens& tokens = micro_batches_[task.micro_batch];
  const models::Pass context = slice_.layers().PassOver(tokens);
  std::exchange(pass.receiving, {}).Wait();
  Residual x;
  if (task.stage > 0) x = StartGraph({std::exchange(pass.input, {})}, true, pass.before);

  const int end = stages_.EndUnit(task.stage);
  for (int unit = stages_.FirstUnit(task.stage); unit < end; ++unit) {
    const bool is_last = unit + 1 == end;
    weights_.Prefetch(unit);
    if (!is_last) weights_.Prefetch(unit + 1);
    weights_.Use(unit, [&] {
      if (unit == 0) {
        x = slice_.Embed(tokens);
      } else if (stages_.IsBlock(unit)) {
        x = slice_.layers().RunBlock(unit - 1, x, context);
      } else {
        pass.units.push_back({finish_(task.micro_batch, x)});
      }
    });
    if (unit == stages_.head_unit()) return;
    if (is_last) x = {To(x.sum + x.branch, stream_dtype_)};  // Half as much to send.
    pass.after = std::make_shared<Residual>();
    pass.units.push_back({EndGraph(x, pass.after)});
    if (!is_last) x = StartGraph(x, pass.units.back().root.requires_grad(), pass.after);
  }
  pass.output = x.sum.Detach();
}

void Executor::Backward(const Task& task, StagePass& pass) {
  std::exchange(pass.receiving, {}).Wait();
  const bool postpones = task.kind == Task::kInputGrad;
  const int first = stages_.FirstUnit(task.stage);
  for (int unit = stages_.EndUnit(task.stage) - 1; unit >= first; --unit) {
    UnitPass& own = pass.units[unit - first];
    const auto run = [&] {
      const Tensor root = std::exchange(own.root, {});
      if (root.requires_grad())
        infini_train::Backward(root, {.postponed = postpones ? &own.weight_grads : nullptr});
    };
    weights_.OpenGrads(unit);
    // An embedding's gradient does not depend on its weights, and the head's is mostly worked out with the
    // loss.
    if (stages_.IsBlock(unit)) weights_.Prefetch(unit);
    if (unit > first && stages_.IsBlock(unit - 1)) weights_.Prefetch(unit - 1);
    stages_.IsBlock(unit) ? weights_.Use(unit, run) : weights_.UseIfSaved(unit, run);
    if (!postpones) weights_.CloseGrads(unit, IsLastMicroBatch(task));
  }
  pass.after = nullptr;
}

void Executor::WeightGrads(const Task& task, StagePass& pass) {
  const int first = stages_.FirstUnit(task.stage);
  for (int unit = stages_.EndUnit(task.stage) - 1; unit >= first; --unit) {
    weights_.OpenGrads(unit);
    for (const auto& product : std::exchange(pass.units[unit - first].weight_grads, {})) product();
    weights_.CloseGrads(unit, IsLastMicroBatch(task));
  }
}

void Executor::Send(const Tensor& x, int stage) {
  // Waiting is what frees a tensor that was sent.
  constexpr size_t kMostSends = 2;
  if (sending_.size() == kMostSends) {
    sending_.front().Wait();
    sending_.pop_front();
  }
  sending_.push_back(ranks_.Send(Contiguous(x), stage % ranks_.size()));
}

Tensor Executor::Receive(const Task& task, int stage, StagePass& pass) const {
  Tensor x =
      Tensor::Empty(slice_.StreamShape(micro_batches_[task.micro_batch]), stream_dtype_, ranks_.device());
  pass.receiving = ranks_.Receive(x, stage % ranks_.size());
  return x;
}

}  // namespace infini_train::parallel
