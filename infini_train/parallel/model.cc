#include "infini_train/parallel/model.h"

#include <algorithm>

#include "infini_train/autograd/mode.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/ops/ops.h"

namespace infini_train::parallel {
namespace {

Mesh CheckedMesh(const Layout& layout, const models::TransformerConfig& config,
                 const comm::ProcessGroup& world) {
  layout.Check(config, world.size());
  return {world, layout.tensor, layout.pipeline};
}

}  // namespace

Model::Model(const models::Transformer& whole, const comm::ProcessGroup& world, const Layout& layout,
             DType dtype)
    : whole_(whole),
      layout_(layout),
      mesh_(CheckedMesh(layout, whole.config(), world)),
      stages_(whole.config().layers, layout.pipeline * layout.stages_per_rank),
      stream_dtype_(whole.Descendant("tokens").Parameters()[0].value.dtype()),
      slice_(whole, mesh_.tensor, layout.sequence),
      weights_(Placements(dtype), mesh_, layout.zero_stage) {
  for (const nn::Parameter& share : weights_.shares()) AddParameter(share);
}

std::vector<Placement> Model::Placements(DType dtype) const {
  std::vector<Placement> placements;
  for (const nn::Parameter& parameter : whole_.Parameters()) {
    const std::string& name = parameter.name;
    const bool is_table = name.starts_with("tokens.") || name.starts_with("positions.");
    std::vector<int> units = {is_table ? 0 : stages_.head_unit()};
    if (name.starts_with("blocks.")) units = {1 + std::stoi(name.substr(name.find('.') + 1))};
    const bool is_tied = name == "tokens.weight" && whole_.config().tied_head;
    if (is_tied) units.push_back(stages_.head_unit());

    Placement placement = slice_.Place(parameter);
    placement.dtype = parameter.shape.rank() == 2 && !is_table ? dtype : parameter.value.dtype();
    placement.tied = is_tied && layout_.pipeline > 1;
    for (const int unit : units) {
      const bool is_here = stages_.StageOf(unit) % layout_.pipeline == mesh_.pipeline.rank();
      if (is_here && !placement.boxes.empty()) placement.units.push_back(unit);
    }
    placements.push_back(std::move(placement));
  }
  return placements;
}

std::unique_ptr<optim::Optimizer> Model::MakeOptimizer(std::string_view name,
                                                       optim::OptimizerOptions options) {
  weights_.Settle();
  options.store = &weights_;
  return optim::MakeOptimizer(name, slice_.layers().Parameters(), options);
}

void Model::Run(const std::vector<Task>& tasks, const std::vector<models::Tokens>& tokens,
                Executor::Finish finish) const {
  Executor(slice_, weights_, mesh_.pipeline, stages_, stream_dtype_, tokens, std::move(finish)).Run(tasks);
}

void Model::Learn(const std::vector<models::Tokens>& tokens, const std::vector<Tensor>& targets,
                  const std::function<Tensor(const Tensor&)>& weigh) const {
  const Schedule schedule =
      WithTransfers(PlanSchedule(layout_.schedule, layout_.pipeline, layout_.stages_per_rank, tokens.size()));
  slice_.set_training(true);
  weights_.ZeroGrad();
  Run(schedule[mesh_.pipeline.rank()], tokens, [&](int micro_batch, const models::Residual& x) {
    return weigh(slice_.Loss(x, targets[micro_batch], Reduction::kSum));
  });
  weights_.FinishGrads();
}

Tensor Model::Infer(const models::Tokens& tokens, const Shape& shape,
                    const std::function<Tensor(const models::Residual&)>& finish) const {
  std::vector<Task> tasks;
  for (int stage = mesh_.pipeline.rank(); stage < stages_.count(); stage += layout_.pipeline) {
    if (stage > 0) tasks.push_back({Task::kReceiveInput, stage, 0});
    tasks.push_back({Task::kForward, stage, 0});
    if (stage + 1 < stages_.count()) tasks.push_back({Task::kSendOutput, stage, 0});
  }
  const NoGrad no_grad;
  slice_.set_training(false);
  const Tensor result = Tensor::Empty(shape, DType::kFloat32, mesh_.world.device());
  Run(tasks, {tokens}, [&](int /*micro_batch*/, const models::Residual& x) {
    raw::Copy(result, finish(x));
    return result;
  });
  mesh_.pipeline.Broadcast(result, layout_.pipeline - 1).Wait();
  return result;
}

Tensor Model::Loss(const models::Tokens& tokens, const Tensor& targets, Reduction reduction) const {
  return Infer(tokens, {}, [&](const models::Residual& x) { return slice_.Loss(x, targets, reduction); });
}

Tensor Model::NextTokenLogits(const Tensor& ids) const {
  const Tensor places = raw::Reshape(Arange(ids.numel(), DType::kInt64, ids.device()), ids.shape());
  return LogitsAt({ids}, raw::Select(places, 1, ids.size(1) - 1));
}

Tensor Model::LogitsAt(const models::Tokens& tokens, const Tensor& places) const {
  return Infer(tokens, {(places.defined() ? places : tokens.ids).numel(), whole_.config().vocab_size},
               [&](const models::Residual& x) { return slice_.Logits(x, places); });
}

Tensor Model::Gather(const std::string& name) const {
  const auto share = std::ranges::find(weights_.shares(), name, &nn::Parameter::name);
  INFINI_CHECK(share != weights_.shares().end(), "there is no parameter named '{}'", name);
  nn::Part part = share->PartOf(share->value);
  if (part.copy.index != 0) part.pieces.clear();
  Tensor whole = AmongZeros(part, share->value.dtype(), mesh_.world.device());
  mesh_.world.AllReduce(whole).Wait();
  return whole;
}

Mesh MeshOf(const nn::Module& model) {
  const auto* parallel = dynamic_cast<const Model*>(&model);
  return parallel != nullptr ? parallel->mesh() : Mesh(model.device());
}

}  // namespace infini_train::parallel
