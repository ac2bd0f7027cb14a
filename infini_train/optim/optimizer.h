#pragma once

#include <memory>
#include <vector>

#include "infini_train/kernels/update_rules.h"
#include "infini_train/nn/module.h"
#include "infini_train/optim/parameter_store.h"

namespace infini_train {
class Float8Scaling;
}

namespace infini_train::optim {

// The settings have PyTorch's meanings.
struct OptimizerOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double momentum = 0;  // SGD's
  double muon_momentum = 0.95;
  // Applies to matrices and embeddings, not to biases and norm weights.
  double weight_decay = 0;
  // Gradients are scaled down to this global norm; 0 leaves them alone.
  double max_grad_norm = 0;
  // For float16: ScaleLoss multiplies by a factor that halves on overflow and doubles after a calm spell.
  bool dynamic_loss_scale = false;
  // Keeps the state for float8 products of all its parameters, frozen ones too: see float8().
  bool float8 = false;
  // Holds the weights and gradients, and must outlive the optimizer. By default it makes a FlatParameters.
  ParameterStore* store = nullptr;
};

// A step clips, updates the float32 weights and refreshes their 16-bit mirror in one pass, without waiting
// for the device. If the loss or any gradient is not finite, it changes nothing. Parameters that got no
// gradient are left alone.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  void SetLearningRate(double learning_rate);
  // From a value on the device, so that RepeatedWork can replay it.
  void SetLearningRate(const Tensor& learning_rate);
  // What to call Backward on. It is `loss` itself without dynamic_loss_scale.
  Tensor ScaleLoss(const Tensor& loss) const;
  void Step(const Tensor& loss = {});
  void ZeroGrad() { store_.ZeroGrad(); }

  // How the last step went. Waits for the device.
  kernels::StepState ReadStep() const;
  // The same on the device, as floats.
  const Tensor& step() const { return step_; }

  // What steps should run under, as in Autocast(DType::kBFloat16, optimizer.float8()). Null without that
  // option.
  Float8Scaling* float8() const { return float8_.get(); }

  // Views of all that a resumed run needs, named after the parameters. Writing to one changes the optimizer.
  nn::StateDict State() const;
  // The same, as this rank's parts of the whole tensors.
  nn::PartDict Parts() const;

  const OptimizerOptions& options() const { return options_; }

 protected:
  struct Slice : ParameterStore::Stretch {
    std::vector<Tensor> moments;
    float weight_decay = 0;
    const kernels::StepState* step = nullptr;  // On the device.
  };

  // Keeps one value per weight under each of `moment_names`. With `hidden_apart`, hidden matrices keep only
  // the first, and come in slices of their own.
  Optimizer(const std::vector<nn::Parameter>& parameters, const OptimizerOptions& options,
            const std::vector<std::string>& moment_names, bool hidden_apart = false);

  virtual void Update(const Slice& slice) const = 0;

 private:
  struct Moment {
    std::string name;
    bool with_hidden;
    Tensor buffer;
  };

  Tensor Field(float kernels::StepState::* field) const;
  nn::StateDict SharedState() const;
  std::vector<nn::Parameter> MomentViews() const;

  OptimizerOptions options_;
  std::unique_ptr<ParameterStore> own_store_;
  ParameterStore& store_;
  std::vector<Moment> moments_;
  Tensor step_;  // A StepState.
  std::shared_ptr<Float8Scaling> float8_;
};

class Sgd : public Optimizer {
 public:
  explicit Sgd(const std::vector<nn::Parameter>& parameters, const OptimizerOptions& options = {});

 private:
  void Update(const Slice& slice) const override;
};

// Weight decay joins the gradient.
class Adam : public Optimizer {
 public:
  explicit Adam(const std::vector<nn::Parameter>& parameters, const OptimizerOptions& options = {})
      : Adam(parameters, options, false) {}

 protected:
  Adam(const std::vector<nn::Parameter>& parameters, const OptimizerOptions& options, bool decoupled,
       bool hidden_apart = false)
      : Optimizer(parameters, options, {"exp_avg", "exp_avg_sq"}, hidden_apart), decoupled_(decoupled) {}

  void Update(const Slice& slice) const override;

 private:
  bool decoupled_;
};

// Weight decay acts straight on the weights.
class AdamW : public Adam {
 public:
  explicit AdamW(const std::vector<nn::Parameter>& parameters, const OptimizerOptions& options = {})
      : Adam(parameters, options, true) {}
};

// By name: "adamw", "adam", "sgd" or "muon".
std::unique_ptr<Optimizer> MakeOptimizer(std::string_view name, const std::vector<nn::Parameter>& parameters,
                                         const OptimizerOptions& options);

}  // namespace infini_train::optim
