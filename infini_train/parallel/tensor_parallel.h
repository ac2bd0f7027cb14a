#pragma once

#include <functional>

#include "infini_train/comm/process_group.h"
#include "infini_train/models/transformer.h"
#include "infini_train/parallel/tensor_cuts.h"

namespace infini_train::parallel {

// One rank's slice of a Transformer under tensor parallelism. It is itself a Transformer, with fewer heads, a
// narrower MLP and a smaller vocabulary, so it runs the same fused ops. Collectives surround its attention,
// its MLPs, its token embedding and its head.
class TensorSlice {
 public:
  // Copies the adapters and the recomputation of `whole`. Its own weights stay shapes: see Place.
  TensorSlice(const models::Transformer& whole, const comm::ProcessGroup& ranks, bool sequence_parallel);
  TensorSlice(const TensorSlice&) = delete;
  TensorSlice& operator=(const TensorSlice&) = delete;

  // Which values of a parameter of the whole model belong in which tensor here. It sets no units, and no
  // boxes if this rank does without the parameter.
  Placement Place(const nn::Parameter& whole) const;

  // Only training splits sequences, so that all else takes any length.
  void set_training(bool training) { splits_sequence_ = training && sequence_parallel_; }
  // Of the residual stream on this rank.
  Shape StreamShape(const models::Tokens& tokens) const;

  const models::Transformer& layers() const { return layers_; }
  models::Residual Embed(const models::Tokens& tokens) const;
  // The results are the whole model's, on every rank.
  Tensor Loss(const models::Residual& x, const Tensor& targets, Reduction reduction) const;
  Tensor Logits(const models::Residual& x, const Tensor& places) const;

  // `body(x)`, where `body` is cut among the ranks and so needs all of the sequence.
  Tensor WithWholeInput(const Tensor& x, const std::function<Tensor(const Tensor&)>& body) const;
  // The sum of the ranks' results, for the residual stream.
  Tensor Join(const Tensor& term) const;

 private:
  const comm::ProcessGroup ranks_;
  const bool sequence_parallel_;
  bool splits_sequence_ = false;
  const int64_t vocab_size_;
  const TensorCuts cuts_;
  models::Transformer layers_;
};

}  // namespace infini_train::parallel
