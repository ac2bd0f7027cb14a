#pragma once

#include "infini_train/comm/process_group.h"

// Differentiable collectives for layers that are cut among ranks. Where a sequence is split, each rank has an
// equal run of the tokens of a (batch, length, width) tensor, shaped as (batch, length / ranks, width).
namespace infini_train::parallel {

// The identity, whose gradient is summed over the ranks: for an input that each uses in its own way.
Tensor CopyToRanks(const Tensor& x, const comm::ProcessGroup& ranks);
// The sum of the ranks' terms. It takes over the memory of `x`.
Tensor SumOverRanks(const Tensor& x, const comm::ProcessGroup& ranks);

// Those two, for a sequence that is split outside the layer.
Tensor GatherSequence(const Tensor& x, const comm::ProcessGroup& ranks);
Tensor SumAndSplitSequence(const Tensor& x, const comm::ProcessGroup& ranks);
// This rank's tokens of a tensor that all have.
Tensor SplitSequence(const Tensor& x, const comm::ProcessGroup& ranks);

}  // namespace infini_train::parallel
