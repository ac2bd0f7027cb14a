#include "infini_train/parallel/mesh.h"

namespace infini_train::parallel {

Mesh::Mesh(const comm::ProcessGroup& all, int tensor_ranks, int pipeline_ranks) : world(all) {
  const int stage_ranks = tensor_ranks * DataParallelRanks(all.size(), tensor_ranks, pipeline_ranks);
  const int rank = all.rank();
  tensor = all.Split(rank / tensor_ranks);
  data = all.Split(rank / stage_ranks * tensor_ranks + rank % tensor_ranks);
  pipeline = all.Split(rank % stage_ranks);
  ends = pipeline.Split(pipeline.rank() == pipeline_ranks - 1 ? 0 : pipeline.rank());
}

int DataParallelRanks(int world_ranks, int tensor_ranks, int pipeline_ranks) {
  INFINI_CHECK(tensor_ranks >= 1 && pipeline_ranks >= 1,
               "tensor and pipeline parallelism each need at least 1 rank, not {} and {}", tensor_ranks,
               pipeline_ranks);
  const int64_t replica_ranks = int64_t{tensor_ranks} * pipeline_ranks;
  INFINI_CHECK(world_ranks % replica_ranks == 0,
               "{} tensor-parallel times {} pipeline ranks need a multiple of {} ranks, but the job has {}",
               tensor_ranks, pipeline_ranks, replica_ranks, world_ranks);
  return world_ranks / replica_ranks;
}

}  // namespace infini_train::parallel
