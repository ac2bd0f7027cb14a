#pragma once

#include <cstdint>
#include <vector>

#include "infini_train/comm/process_group.h"
#include "infini_train/nn/module.h"

namespace infini_train::parallel {

// Data parallelism for any module and training loop. Each rank keeps the whole module and an ordinary
// optimizer, so any one of them can save it.
//
//   optim::AdamW optimizer(model.Parameters());
//   parallel::Replica replica(model, world);
//   optimizer.ZeroGrad();
//   replica.Backward(loss_of_this_ranks_batch);
//   optimizer.Step();
class Replica {
 public:
  static constexpr int64_t kDefaultBucketBytes = 25 << 20;

  // Collective. Make it after the optimizer, whose gradients lie in one buffer. All ranks get rank 0's
  // weights.
  Replica(const nn::Module& model, comm::ProcessGroup ranks, int64_t bucket_bytes = kDefaultBucketBytes);

  // Collective. After it each gradient is the mean over the ranks, with zero for any that did not use the
  // parameter. Buckets are summed while the pass goes on. For a step's earlier micro-batches, use plain
  // Backward.
  void Backward(const Tensor& loss) const;

 private:
  struct GradBucket {
    Tensor grads;
    std::vector<Tensor> parameters;
  };

  comm::ProcessGroup ranks_;
  std::vector<GradBucket> buckets_;  // In the order in which backward should finish them.
};

}  // namespace infini_train::parallel
