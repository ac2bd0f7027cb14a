#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "infini_train/optim/parameter_store.h"
#include "infini_train/parallel/bucket.h"

namespace infini_train::parallel {

// Data parallelism at every ZeRO stage: a rank's parameters in buckets, whose collectives run beside the
// computing. Whoever runs the model does so a unit at a time, and says when each starts and ends.
//
// A unit's matrices make a bucket. Vectors are too small for that, so all units' make one, which stays whole.
class DataParallel final : public optim::ParameterStore {
 public:
  // `mesh` must outlive it.
  DataParallel(const std::vector<Placement>& placements, const Mesh& mesh, int zero_stage);

  // What this rank owns of each placement's parameter, in their order. Give them values before all else.
  const std::vector<nn::Parameter>& shares() const { return shares_; }
  // Moves them into the buckets, unless they are there.
  void Settle();
  // Hands their present values to the layers, as the first Use and each Update do.
  void Publish();

  // Under ZeRO 3, starts to gather a unit's weights.
  void Prefetch(int unit);
  // Runs a unit's forward or backward pass with its weights in place.
  void Use(int unit, const std::function<void()>& pass);
  // For a backward pass that may not need them: they are gathered only if an op has saved them.
  void UseIfSaved(int unit, const std::function<void()>& pass);

  // Around whatever writes a unit's gradients for one micro-batch.
  void OpenGrads(int unit);
  void CloseGrads(int unit, bool is_last_micro_batch);
  // After the last of those.
  void FinishGrads();

  Device device() const override { return mesh_.world.device(); }
  nn::Copy copy() const override { return {mesh_.world.rank(), mesh_.world.size()}; }
  void MaxOverRanks(const Tensor& x) const override {
    mesh_.world.AllReduce(x, comm::Reduction::kMax).Wait();
  }
  Tensor NewBuffer(bool with_hidden) const override;
  std::vector<nn::Parameter> Views(const Tensor& buffer, bool with_hidden) const override;
  void ZeroGrad() override;
  Tensor SquaredGradNorm() override;
  void Update(const std::function<void(const Stretch&)>& update) override;

 private:
  const Mesh& mesh_;
  std::deque<Bucket> buckets_;
  std::vector<Bucket*> trained_;
  std::map<int, std::vector<Bucket*>> by_unit_;
  std::vector<nn::Parameter> shares_;
  bool is_settled_ = false;
  bool is_published_ = false;

  // Places in the optimizer's buffers, by name, and the lengths of those without and with hidden matrices.
  std::map<std::string, int64_t> state_offsets_;
  std::array<int64_t, 2> state_lengths_{};

  // The units that have yet to finish a bucket's gradients in this step.
  std::map<const Bucket*, int> open_units_;
};

}  // namespace infini_train::parallel
