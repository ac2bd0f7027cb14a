#pragma once

#include <memory>

#include "example/common/origin.h"
#include "example/common/resumption.h"
#include "example/common/setup.h"
#include "infini_train/parallel/layout.h"

namespace infini_train::example {

// All that a run reads and settles before its first large allocation, so that mistakes fail fast. Making it
// completes the flags, so the ranks of a process share one.
struct Inputs {
  Inputs(std::string_view family, const train::FoundCheckpoint& found, const comm::ProcessGroup& world);

  // Collective. Ranks that were started with other flags or see other files would hang, or train on nonsense.
  void CheckSameOnAllRanks(const comm::ProcessGroup& world) const;
  void Log(const comm::ProcessGroup& world) const;

  const Resumption resumption;
  const Origin origin;
  DType dtype;
  std::shared_ptr<const data::Tokenizer> tokenizer;
  models::TransformerConfig config;
  parallel::Layout layout;
  Datasets datasets;
  train::TrainerOptions options;
};

}  // namespace infini_train::example
