#include "infini_train/optim/optimizer.h"

#include <cmath>
#include <cstring>

#include "infini_train/autograd/float8_scaling.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/ops/create.h"
#include "infini_train/ops/elementwise.h"
#include "infini_train/optim/flat_parameters.h"
#include "infini_train/optim/muon.h"

namespace infini_train::optim {
namespace {

using kernels::StepState;

constexpr int64_t kStepFields = sizeof(StepState) / sizeof(float);
constexpr double kLargestSetting = 1e38;  // Kernels hold them as floats.
constexpr float kFirstLossScale = 65536;

OptimizerOptions Checked(const OptimizerOptions& options) {
  const auto check = [](std::string_view name, double value, double limit) {
    INFINI_CHECK(value >= 0 && value < limit, "{} must be at least 0 and less than {}, not {}", name, limit,
                 value);
  };
  check("the learning rate", options.learning_rate, kLargestSetting);
  check("beta1", options.beta1, 1);
  check("beta2", options.beta2, 1);
  check("momentum", options.momentum, 1);
  check("Muon's momentum", options.muon_momentum, 1);
  check("the weight decay", options.weight_decay, kLargestSetting);
  check("the gradient clip", options.max_grad_norm, kLargestSetting);
  INFINI_CHECK(static_cast<float>(options.epsilon) > 0, "epsilon must be positive, not {}", options.epsilon);
  return options;
}

}  // namespace

Optimizer::Optimizer(const std::vector<nn::Parameter>& parameters, const OptimizerOptions& options,
                     const std::vector<std::string>& moment_names, bool hidden_apart)
    : options_(Checked(options)),
      own_store_(options.store != nullptr ? nullptr
                                          : std::make_unique<FlatParameters>(parameters, hidden_apart)),
      store_(own_store_ ? *own_store_ : *options.store) {
  for (const std::string& name : moment_names) {
    const bool with_hidden = moments_.empty() || !hidden_apart;
    moments_.push_back({name, with_hidden, store_.NewBuffer(with_hidden)});
  }
  const StepState first{.learning_rate = static_cast<float>(options.learning_rate),
                        .loss_scale = options.dynamic_loss_scale ? kFirstLossScale : 1};
  step_ = Tensor::FromHost(&first, {kStepFields}, DType::kFloat32, store_.device());
  if (!options.float8) return;
  nn::StateDict weights;
  for (const nn::Parameter& parameter : parameters) weights[parameter.name] = parameter.value;
  float8_ = std::make_shared<Float8Scaling>(weights, store_.device());
}

Tensor Optimizer::Field(float StepState::* field) const {
  static constexpr StepState kLayout{};
  return raw::Select(step_, 0, &(kLayout.*field) - &kLayout.learning_rate);
}

void Optimizer::SetLearningRate(double learning_rate) {
  raw::Fill(Field(&StepState::learning_rate), learning_rate);
}

void Optimizer::SetLearningRate(const Tensor& learning_rate) {
  raw::Copy(Field(&StepState::learning_rate), learning_rate);
}

Tensor Optimizer::ScaleLoss(const Tensor& loss) const {
  return options_.dynamic_loss_scale ? loss * Field(&StepState::loss_scale) : loss;
}

void Optimizer::Step(const Tensor& loss) {
  const ProfileScope scope("optimizer");
  CheckSameDevice("optimizer", {step_, loss});
  INFINI_CHECK(!loss.defined() || loss.numel() == 1, "[optimizer] a loss of shape {} is not a single value",
               loss.shape());
  const Tensor squares = store_.SquaredGradNorm();
  const Tensor updates = Field(&StepState::updates);
  const Tensor loss_scale = Field(&StepState::loss_scale);
  const Tensor calm_steps = Field(&StepState::calm_steps);
  raw::MapInto(
      kernels::PlanStep{options_.max_grad_norm, options_.dynamic_loss_scale, options_.beta1, options_.beta2},
      {Field(&StepState::grad_norm), Field(&StepState::grad_scale), Field(&StepState::skipped), updates,
       loss_scale, calm_steps, Field(&StepState::correction1), Field(&StepState::correction2),  // Outputs
       squares, loss, updates, loss_scale, calm_steps});

  store_.Update([&](const ParameterStore::Stretch& stretch) {
    Slice slice{stretch,
                {},
                stretch.decays ? static_cast<float>(options_.weight_decay) : 0,
                static_cast<const StepState*>(step_.data())};
    for (const auto& [name, with_hidden, buffer] : moments_) {
      if (with_hidden || stretch.hidden.rows.empty())
        slice.moments.push_back(raw::Narrow(buffer, 0, stretch.offset, stretch.weight.numel()));
    }
    Update(slice);
  });
  if (!float8_) return;
  store_.MaxOverRanks(float8_->table());
  float8_->Advance();
}

StepState Optimizer::ReadStep() const {
  StepState state;
  std::memcpy(&state, step_.ToVector().data(), sizeof(state));
  return state;
}

// What is whole and the same on every rank.
nn::StateDict Optimizer::SharedState() const {
  nn::StateDict state = {{"updates", Field(&StepState::updates)}};
  if (options_.dynamic_loss_scale) {
    state["loss_scale"] = Field(&StepState::loss_scale);
    state["calm_steps"] = Field(&StepState::calm_steps);
  }
  if (float8_) state.merge(float8_->State());
  return state;
}

std::vector<nn::Parameter> Optimizer::MomentViews() const {
  std::vector<nn::Parameter> views;
  for (const auto& [name, with_hidden, buffer] : moments_) {
    for (const nn::Parameter& view : store_.Views(buffer, with_hidden))
      views.emplace_back(view).name += "." + name;
  }
  return views;
}

nn::StateDict Optimizer::State() const {
  nn::StateDict state = SharedState();
  for (const nn::Parameter& view : MomentViews()) state[view.name] = view.Unpadded(view.value);
  return state;
}

nn::PartDict Optimizer::Parts() const {
  nn::PartDict parts;
  for (const auto& [name, tensor] : SharedState())
    parts.emplace(name, tensor).first->second.copy = store_.copy();
  for (const nn::Parameter& view : MomentViews()) parts.emplace(view.name, view.PartOf(view.value));
  return parts;
}

Sgd::Sgd(const std::vector<nn::Parameter>& parameters, const OptimizerOptions& options)
    : Optimizer(parameters, options, std::vector<std::string>(options.momentum != 0 ? 1 : 0, "momentum")) {}

void Sgd::Update(const Slice& slice) const {
  const Tensor velocity = slice.moments.empty() ? Tensor() : slice.moments[0];
  raw::MapInto(kernels::SgdRule{slice.step, static_cast<float>(options().momentum), slice.weight_decay},
               {slice.weight, slice.mirror, velocity, slice.weight, slice.grad, velocity});
}

void Adam::Update(const Slice& slice) const {
  const kernels::AdamRule rule{.step = slice.step,
                               .rate1 = static_cast<float>(1 - options().beta1),
                               .rate2 = static_cast<float>(1 - options().beta2),
                               .epsilon = static_cast<float>(options().epsilon),
                               .l2_penalty = decoupled_ ? 0 : slice.weight_decay,
                               .weight_decay = decoupled_ ? slice.weight_decay : 0};
  const Tensor& mean = slice.moments[0];
  const Tensor& square = slice.moments[1];
  raw::MapInto(rule, {slice.weight, slice.mirror, mean, square, slice.weight, slice.grad, mean, square});
}

std::unique_ptr<Optimizer> MakeOptimizer(std::string_view name, const std::vector<nn::Parameter>& parameters,
                                         const OptimizerOptions& options) {
  if (name == "adamw") return std::make_unique<AdamW>(parameters, options);
  if (name == "adam") return std::make_unique<Adam>(parameters, options);
  if (name == "muon") return std::make_unique<Muon>(parameters, options);
  INFINI_CHECK(name == "sgd", "'{}' is not an optimizer; use adamw, adam, sgd or muon", name);
  return std::make_unique<Sgd>(parameters, options);
}

}  // namespace infini_train::optim
