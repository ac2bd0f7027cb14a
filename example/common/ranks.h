#pragma once

#include <functional>

#include "infini_train/comm/process_group.h"
#include "infini_train/parallel/layout.h"

// The ranks of a run, and the flags that say how they divide it.
namespace infini_train::example {

// Joins the job, and runs `body` for each of this process's ranks.
void OnEachRank(const std::function<void(const comm::ProcessGroup& world)>& body);

// Whether the calling thread is rank 0, which prints for all.
bool IsFirstRank();

// Of the flags. Fails if the job's ranks do not fit them.
int DataParallelRanks(const comm::ProcessGroup& world);
// Those of each rank in a step.
int64_t MicroBatches(int data_parallel_ranks);
// Fails if the layout cannot work for this model and these sequences.
parallel::Layout ChooseLayout(const models::TransformerConfig& config, const comm::ProcessGroup& world);
// For the log.
std::string DescribeLayout(const parallel::Layout& layout, const comm::ProcessGroup& world);

}  // namespace infini_train::example
