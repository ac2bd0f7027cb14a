#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "infini_train/parallel/data_parallel.h"
#include "infini_train/parallel/schedule.h"
#include "infini_train/parallel/tensor_parallel.h"

namespace infini_train::parallel {

// A model's units are numbered: the embedding is 0, the blocks follow, and the last norm and the head are one
// more. A stage is a run of them. Where the blocks do not divide evenly, the first stages have one more.
class Stages {
 public:
  Stages(int layers, int count) : layers_(layers), count_(count) {}

  int count() const { return count_; }
  int head_unit() const { return layers_ + 1; }
  bool IsBlock(int unit) const { return unit >= 1 && unit <= layers_; }
  int FirstUnit(int stage) const;
  int EndUnit(int stage) const { return stage + 1 < count_ ? FirstUnit(stage + 1) : head_unit() + 1; }
  int StageOf(int unit) const;

 private:
  int layers_;
  int count_;
};

// Runs one rank's tasks of a schedule. Without a pipeline, that is a schedule of one stage.
class Executor {
 public:
  // What the last stage makes of a micro-batch's residual stream. Backward starts from that value.
  using Finish = std::function<Tensor(int micro_batch, const models::Residual&)>;

  // The stream crosses between ranks as `stream_dtype`.
  Executor(const TensorSlice& slice, DataParallel& weights, const comm::ProcessGroup& ranks,
           const Stages& stages, DType stream_dtype, const std::vector<models::Tokens>& micro_batches,
           Finish finish);

  void Run(const std::vector<Task>& tasks);

 private:
  // Each unit has a graph of its own, so that weights can come and go between them. The gradient of the
  // stream from one to the next waits in a Seam.
  using Seam = std::shared_ptr<models::Residual>;
  struct UnitPass {
    Tensor root;
    std::vector<std::function<void()>> weight_grads;
  };
  // A micro-batch in a stage.
  struct StagePass {
    Tensor input, output;
    Seam before = std::make_shared<models::Residual>();
    Seam after;
    comm::Work receiving;
    std::vector<UnitPass> units;
  };

  void Forward(const Task& task, StagePass& pass);
  void Backward(const Task& task, StagePass& pass);
  void WeightGrads(const Task& task, StagePass& pass);
  void Send(const Tensor& x, int stage);
  Tensor Receive(const Task& task, int stage, StagePass& pass) const;
  bool IsLastMicroBatch(const Task& task) const { return task.micro_batch + 1 == std::ssize(micro_batches_); }

  const TensorSlice& slice_;
  DataParallel& weights_;
  const comm::ProcessGroup& ranks_;
  const Stages& stages_;
  const DType stream_dtype_;
  const std::vector<models::Tokens>& micro_batches_;
  const Finish finish_;

  std::map<std::pair<int, int>, StagePass> passes_;  // By stage and micro-batch.
  std::deque<comm::Work> sending_;
};

}  // namespace infini_train::parallel
