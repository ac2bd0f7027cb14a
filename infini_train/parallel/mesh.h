#pragma once

#include "infini_train/comm/process_group.h"

namespace infini_train::parallel {

// The ranks of a job as a grid, and this rank's line along each of its axes. Neighbouring ranks share a
// layer, since they talk most, and the stages of a pipeline lie farthest apart.
struct Mesh {
  // A rank alone.
  explicit Mesh(Device device = {}) : Mesh(comm::ProcessGroup(device), 1, 1) {}
  // Collective. The factor of the world that remains is data parallel.
  Mesh(const comm::ProcessGroup& all, int tensor_ranks, int pipeline_ranks);

  comm::ProcessGroup world;
  comm::ProcessGroup tensor;    // Each holds a slice of the same layers.
  comm::ProcessGroup data;      // Each works on other sequences.
  comm::ProcessGroup pipeline;  // Each holds other layers.
  comm::ProcessGroup ends;      // On the pipeline's first and last rank, those two.
};

// The data-parallel factor of a world. Fails unless the other two divide it.
int DataParallelRanks(int world_ranks, int tensor_ranks, int pipeline_ranks);

}  // namespace infini_train::parallel
