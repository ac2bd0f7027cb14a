#include "infini_train/train/precision.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <sstream>

#include <nlohmann/json.hpp>

#include "infini_train/core/random.h"
#include "infini_train/io/file.h"

namespace infini_train::train {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TensorTrace, name, shape, is_16_bit, non_finite, norm, sketch)

namespace {

TensorTrace TraceOf(std::string name, const Tensor& tensor, double unit) {
  TensorTrace trace = {std::move(name), ToString(tensor.shape()), SizeOf(tensor.dtype()) <= 2};
  const RandomKey key(0);
  uint64_t index = 0;
  for (const double value : tensor.ToVector<double>()) {
    const uint64_t bits = key.Bits(index++);
    if (!std::isfinite(value)) {
      ++trace.non_finite;
      continue;
    }
    trace.norm += (value / unit) * (value / unit);
    trace.sketch[bits / 2 % trace.sketch.size()] += (bits % 2 == 0 ? value : -value) / unit;
  }
  trace.norm = std::sqrt(trace.norm);
  return trace;
}

bool HasFloats(const Tensor& x) {
  return x.defined() && IsFloating(x.dtype()) && x.device() != Device::Meta();
}

// Runs scale their loss in different ways, so arithmetic on single values is of interest only if it fails.
bool IsBookkeeping(const autograd::OpTensors& op) {
  const auto is_number = [](const Tensor& x) {
    return !HasFloats(x) || (x.rank() == 0 && std::isfinite(x.Item<double>()));
  };
  return std::ranges::all_of(op.inputs, is_number) && std::ranges::all_of(op.outputs, is_number);
}

double RelativeDistance(const TensorTrace& a, const TensorTrace& b) {
  if (a.non_finite != b.non_finite) return std::numeric_limits<double>::infinity();
  double distance = 0;
  for (size_t i = 0; i < a.sketch.size(); ++i) distance = std::hypot(distance, a.sketch[i] - b.sketch[i]);
  return distance == 0 ? 0 : distance / std::max(a.norm, b.norm);
}

}  // namespace

PrecisionRecorder::PrecisionRecorder() {
  forward_ = autograd::OnOp([this](const autograd::OpTensors& op) {
    if (!IsBookkeeping(op)) Add(op.name, ", output", op.outputs, 1);
  });
  backward_ = autograd::OnOpBackward([this](const autograd::OpTensors& op) {
    if (IsBookkeeping(op)) return;
    // Gradients count in units of the loss's own, so that float16's loss scale makes no difference.
    if (!loss_gradient_) {
      const bool is_loss = HasFloats(op.outputs[0]) && op.outputs[0].numel() == 1;
      const double gradient = is_loss ? op.outputs[0].Item<double>() : 1;
      loss_gradient_ = std::isnormal(gradient) ? gradient : 1;
    }
    Add(op.name, " backward, gradient", op.inputs, *loss_gradient_);
  });
}

void PrecisionRecorder::Add(std::string_view op, std::string_view role, std::span<const Tensor> tensors,
                            double unit) {
  const ProfileScope::Path scope = ProfileScope::Current();
  const std::string stem = fmt::format("{}{}{}", scope != nullptr ? *scope + ": " : "", op, role);
  const int repeat = ++repeats_[stem];
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    if (!HasFloats(tensor)) continue;
    const std::string suffix = repeat > 1 ? fmt::format(" #{}", repeat) : "";
    trace_.push_back(TraceOf(fmt::format("{} {}{}", stem, i, suffix), tensor, unit));
  }
}

void SaveTrace(const PrecisionTrace& trace, const std::filesystem::path& path) {
  std::string lines;
  for (const TensorTrace& tensor : trace) lines += nlohmann::json(tensor).dump() + '\n';
  io::WriteFile(path, lines);
}

PrecisionTrace LoadTrace(const std::filesystem::path& path) {
  PrecisionTrace trace;
  std::istringstream lines(io::ReadFile(path));
  for (std::string line; std::getline(lines, line);) {
    try {
      trace.push_back(nlohmann::json::parse(line).get<TensorTrace>());
    } catch (const nlohmann::json::exception&) {
      Fail("{}, line {}: this is not a precision trace", path.string(), trace.size() + 1);
    }
  }
  return trace;
}

const TensorTrace* FirstNonFinite(const PrecisionTrace& trace) {
  const auto found =
      std::ranges::find_if(trace, [](const TensorTrace& tensor) { return tensor.non_finite > 0; });
  return found != trace.end() ? &*found : nullptr;
}

Comparison Compare(const PrecisionTrace& trace, const PrecisionTrace& reference,
                   std::optional<double> tolerance) {
  const auto is_coarse = [](const PrecisionTrace& run) {
    return std::ranges::any_of(run, &TensorTrace::is_16_bit);
  };
  Comparison comparison = {.tolerance =
                               tolerance.value_or(is_coarse(trace) || is_coarse(reference) ? 0.05 : 1e-3)};
  std::map<std::string_view, const TensorTrace*> by_name;
  for (const TensorTrace& tensor : reference) by_name[tensor.name] = &tensor;
  for (const TensorTrace& tensor : trace) {
    const auto other = by_name.find(tensor.name);
    if (other == by_name.end() || other->second->shape != tensor.shape) continue;
    const Comparison::Difference difference = {tensor.name, RelativeDistance(tensor, *other->second)};
    if (++comparison.matched == 1 || difference.error > comparison.largest.error)
      comparison.largest = difference;
    if (!comparison.first_beyond && difference.error > comparison.tolerance)
      comparison.first_beyond = difference;
  }
  return comparison;
}

}  // namespace infini_train::train
