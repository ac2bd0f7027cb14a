#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "infini_train/optim/optimizer.h"
#include "infini_train/parallel/layout.h"
#include "infini_train/parallel/pipeline.h"

namespace infini_train::parallel {

// One rank's part in a Transformer that the ranks of a job hold and train together, with the results of one
// process. Its parameters are this rank's shares, under the whole model's names, so it is initialized, loaded
// and saved like any module. All else is collective.
//
//   const models::Transformer shapes(config);
//   parallel::Model model(shapes, world, {.tensor = 2, .zero_stage = 1}, DType::kBFloat16);
//   model.Initialize(world.device(), seed);
//   const auto optimizer = model.MakeOptimizer("adamw", options);
//   train::Trainer(model, *optimizer, loader, trainer_options).Run(reporter);
class Model final : public models::LanguageModel {
 public:
  // `whole`, with any adapters, needs no values and must outlive this. `dtype` is that of the Autocast which
  // the model will run under: weights that only products read are held and sent in it.
  Model(const models::Transformer& whole, const comm::ProcessGroup& world, const Layout& layout,
        DType dtype = DType::kFloat32);

  const Mesh& mesh() const { return mesh_; }

  // For a model that has its values. The optimizer must not outlive it.
  std::unique_ptr<optim::Optimizer> MakeOptimizer(std::string_view name, optim::OptimizerOptions options);
  // Call it after changing the parameters of a model that has already run, other than by its optimizer.
  void Refresh() { weights_.Publish(); }

  // Gives the optimizer the gradient of the sum, over all data-parallel ranks' micro-batches, of `weigh` of
  // each one's summed loss. Only ranks of the last stage call `weigh`.
  void Learn(const std::vector<models::Tokens>& tokens, const std::vector<Tensor>& targets,
             const std::function<Tensor(const Tensor&)>& weigh) const;

  // These record no gradient. The ranks of a replica pass the same tokens, and all get the result.
  Tensor Loss(const models::Tokens& tokens, const Tensor& targets, Reduction reduction) const override;
  Tensor NextTokenLogits(const Tensor& ids) const override;
  Tensor LogitsAt(const models::Tokens& tokens, const Tensor& places) const override;

  // The whole of a parameter, on every rank.
  Tensor Gather(const std::string& name) const;

  int64_t max_length() const override { return whole_.max_length(); }
  double TrainingFlopsPerToken(int64_t length) const override { return whole_.TrainingFlopsPerToken(length); }

 private:
  std::vector<Placement> Placements(DType dtype) const;
  void Run(const std::vector<Task>& tasks, const std::vector<models::Tokens>& tokens,
           Executor::Finish finish) const;
  // The last stage's float32 result, of that shape, on all ranks of the pipeline.
  Tensor Infer(const models::Tokens& tokens, const Shape& shape,
               const std::function<Tensor(const models::Residual&)>& finish) const;

  const models::Transformer& whole_;
  const Layout layout_;
  const Mesh mesh_;
  const Stages stages_;
  const DType stream_dtype_;
  // Running the model moves weights between ranks, but changes no parameter.
  mutable TensorSlice slice_;
  mutable DataParallel weights_;
};

// The mesh of a parallel::Model; for any other, that of a rank alone.
Mesh MeshOf(const nn::Module& model);

}  // namespace infini_train::parallel
