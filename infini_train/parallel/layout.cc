#include "infini_train/parallel/layout.h"

#include "infini_train/parallel/mesh.h"

namespace infini_train::parallel {

void Layout::Check(const models::TransformerConfig& config, int world_ranks) const {
  DataParallelRanks(world_ranks, tensor, pipeline);
  INFINI_CHECK(zero_stage >= 0 && zero_stage <= 3, "the ZeRO stage must be from 0 to 3, not {}", zero_stage);

  for (const auto& [count, what] : {std::pair(config.kv_heads, "key and value heads"),
                                    {config.mlp_width, "neurons in an MLP"},
                                    {config.vocab_size, "tokens"}}) {
    INFINI_CHECK(tensor <= count, "{} tensor-parallel ranks cannot divide the model's {} {}", tensor, count,
                 what);
  }

  INFINI_CHECK(stages_per_rank >= 1, "each rank needs at least 1 pipeline stage, not {}", stages_per_rank);
  INFINI_CHECK(stages_per_rank == 1 || pipeline > 1,
               "interleaved stages need a pipeline of at least 2 ranks");
  const int64_t stages = int64_t{pipeline} * stages_per_rank;
  INFINI_CHECK(stages <= config.layers, "{} pipeline stages cannot divide the model's {} layers", stages,
               config.layers);
}

}  // namespace infini_train::parallel
