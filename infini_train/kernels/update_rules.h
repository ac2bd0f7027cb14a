#pragma once

#include <array>
#include <cmath>
#include <string_view>

#include "infini_train/core/dtype.h"

// The optimizers' arithmetic, as elementwise functors (see elementwise.h).
namespace infini_train::kernels {

// What changes from step to step. It lives on the device, so that a step never waits for the host.
struct StepState {
  float learning_rate;
  float grad_norm;    // Before clipping.
  float grad_scale;   // Clips and undoes the loss scale.
  float skipped;      // 1 if the loss or a gradient was not finite, and the step changed nothing.
  float updates;      // Steps so far that were not skipped.
  float loss_scale;   // For the next step.
  float calm_steps;   // Since the loss scale last changed.
  float correction1;  // Adam's bias corrections, as factors.
  float correction2;
};

// Gives the StepState after `learning_rate`, in order, once the gradients' sum of squares is known.
struct PlanStep {
  static constexpr std::string_view kName = "plan_step";
  static constexpr int kInputs = 5;
  static constexpr int kCalmStepsToGrow = 2000;
  double max_grad_norm = 0;
  bool scales_loss = false;
  double beta1 = 0;
  double beta2 = 0;

  template <typename T>
  INFINI_HOST_DEVICE std::array<T, 8> operator()(T squares, T loss, T updates, T loss_scale,
                                                 T calm_steps) const {
    const T norm = std::sqrt(squares) / loss_scale;
    const bool finite = std::isfinite(norm) && std::isfinite(loss);
    const T clip = static_cast<T>(max_grad_norm) / (norm + static_cast<T>(1e-6));
    const T grad_scale = (max_grad_norm > 0 && clip < 1 ? clip : 1) / loss_scale;
    updates += finite;
    if (scales_loss) {
      calm_steps = finite ? calm_steps + 1 : 0;
      if (!finite && loss_scale > 1) loss_scale /= 2;
      if (calm_steps == kCalmStepsToGrow) {
        loss_scale *= 2;
        calm_steps = 0;
      }
    }
    const double count = updates > 0 ? updates : 1;
    const auto correction1 = static_cast<T>(1 / (1 - std::pow(beta1, count)));
    const auto correction2 = static_cast<T>(1 / std::sqrt(1 - std::pow(beta2, count)));
    return {norm,        grad_scale, static_cast<T>(!finite), updates, loss_scale, calm_steps,
            correction1, correction2};
  }
};

// Each rule returns the weight twice, for the master and its low-precision mirror, and then its own state.

struct SgdRule {
  static constexpr std::string_view kName = "sgd";
  static constexpr int kInputs = 3;
  const StepState* step;
  float momentum;
  float weight_decay;

  template <typename T>
  INFINI_HOST_DEVICE std::array<T, 3> operator()(T weight, T grad, T velocity) const {
    const T new_velocity = momentum * velocity + grad * step->grad_scale + weight_decay * weight;
    const T new_weight = weight - step->learning_rate * new_velocity;
    const bool skip = step->skipped != 0;
    return {skip ? weight : new_weight, skip ? weight : new_weight, skip ? velocity : new_velocity};
  }
};

struct AdamRule {
  static constexpr std::string_view kName = "adam";
  static constexpr int kInputs = 4;
  const StepState* step;
  float rate1;  // 1 - beta, rounded after the subtraction.
  float rate2;
  float epsilon;
  float l2_penalty;    // Adam's decay, through the gradient.
  float weight_decay;  // AdamW's, straight on the weight.

  template <typename T>
  INFINI_HOST_DEVICE std::array<T, 4> operator()(T weight, T grad, T mean, T square) const {
    grad = grad * step->grad_scale + l2_penalty * weight;
    const T new_mean = mean + rate1 * (grad - mean);
    const T new_square = square + rate2 * (grad * grad - square);
    const T direction = new_mean * step->correction1 / (std::sqrt(new_square) * step->correction2 + epsilon);
    const T new_weight = weight - step->learning_rate * (direction + weight_decay * weight);
    const bool skip = step->skipped != 0;
    return {skip ? weight : new_weight, skip ? weight : new_weight, skip ? mean : new_mean,
            skip ? square : new_square};
  }
};

// Muon's first pass. It gives Nesterov's direction, zero in a skipped step, and the new mean gradient.
struct MuonMomentum {
  static constexpr std::string_view kName = "muon_momentum";
  static constexpr int kInputs = 2;
  const StepState* step;
  float rate;  // 1 - momentum

  template <typename T>
  INFINI_HOST_DEVICE std::array<T, 2> operator()(T grad, T mean) const {
    grad *= step->grad_scale;
    const T new_mean = mean + rate * (grad - mean);
    const T direction = new_mean + rate * (grad - new_mean);
    const bool skip = step->skipped != 0;
    return {skip ? 0 : direction, skip ? mean : new_mean};
  }
};

// Brings values whose squares sum to `squares` to the given norm. Zeros stay zeros.
struct ScaleToNorm {
  static constexpr std::string_view kName = "scale_to_norm";
  static constexpr int kInputs = 2;
  float norm;

  template <typename T>
  INFINI_HOST_DEVICE T operator()(T x, T squares) const {
    constexpr auto kLeastNorm = static_cast<T>(1e-7);
    const T old_norm = std::sqrt(squares);
    return x * (norm / (old_norm > kLeastNorm ? old_norm : kLeastNorm));
  }
};

struct WeightedSum {
  static constexpr std::string_view kName = "weighted_sum";
  static constexpr int kInputs = 2;
  float x_weight;
  float y_weight;

  template <typename T>
  INFINI_HOST_DEVICE T operator()(T x, T y) const {
    return x_weight * x + y_weight * y;
  }
};

// Muon's last pass, once the direction is orthogonal.
struct MuonRule {
  static constexpr std::string_view kName = "muon";
  static constexpr int kInputs = 2;
  const StepState* step;
  float scale;
  float weight_decay;

  template <typename T>
  INFINI_HOST_DEVICE std::array<T, 2> operator()(T weight, T direction) const {
    const T new_weight = weight - step->learning_rate * (scale * direction + weight_decay * weight);
    const bool skip = step->skipped != 0;
    return {skip ? weight : new_weight, skip ? weight : new_weight};
  }
};

// A float8 tensor's peak, and what has been seen of it, after a step: see kernels/float8.h. Peaks fall
// slowly, so that a quiet batch leaves room for the next.
struct TrackPeak {
  static constexpr std::string_view kName = "track_peak";
  static constexpr int kInputs = 2;
  bool only_if_unknown = false;

  template <typename T>
  INFINI_HOST_DEVICE std::array<T, 2> operator()(T peak, T seen) const {
    const T decayed = peak * static_cast<T>(0.9);
    if (only_if_unknown && peak > 0) return {peak, seen};
    return {seen > 0 && seen < INFINITY ? (seen > decayed ? seen : decayed) : peak, 0};
  }
};

using UpdateFunctors =
    TypeList<PlanStep, SgdRule, AdamRule, MuonMomentum, ScaleToNorm, WeightedSum, MuonRule, TrackPeak>;

}  // namespace infini_train::kernels
