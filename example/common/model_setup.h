#pragma once

#include <memory>
#include <string>

#include "example/common/origin.h"
#include "infini_train/models/peft.h"
#include "infini_train/parallel/model.h"

// The model of a run, from its files at the start to those that it is written to at the end.
namespace infini_train::example {

class RunModel {
 public:
  // With its weights, and with the adapters of the checkpoint or the LoRA flags. Before it allocates
  // anything, it checks that WriteOutputs can succeed. `origin` must outlive it.
  RunModel(const Origin& origin, const models::TransformerConfig& config, const parallel::Layout& layout,
           const comm::ProcessGroup& world, DType dtype);

  // Among several ranks, only shapes.
  const models::Transformer& whole() const { return whole_; }
  // What this rank holds and runs: the whole model, or its part in it.
  models::LanguageModel& own() { return part_ ? static_cast<models::LanguageModel&>(*part_) : whole_; }

  std::unique_ptr<optim::Optimizer> MakeOptimizer(const optim::OptimizerOptions& options);

  // For the log: its source, its size and any adapters.
  std::string Describe() const;

  // Whichever of --lora_save_path, --export_hf and --export_llmc are given.
  void WriteOutputs() const;

 private:
  void LoadAdapters(const models::LoraSource& peft) const;
  // Collective. On ranks that `keep` it, gives a parameter of the whole model its values, in host memory.
  void Collect(const nn::Parameter& parameter, bool keep) const;

  const Origin& origin_;
  const comm::ProcessGroup world_;
  models::Transformer whole_;
  std::unique_ptr<parallel::Model> part_;
};

}  // namespace infini_train::example
