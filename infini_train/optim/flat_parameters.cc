#include "infini_train/optim/flat_parameters.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include <fmt/ranges.h>

#include "infini_train/kernels/raw.h"
#include "infini_train/ops/create.h"

namespace infini_train::optim {
namespace {

// Keeps every parameter, and its 16-bit mirror, on a 256-byte boundary. The gaps stay zero.
constexpr int64_t kParameterAlignment = 128;

FlatParameters::Stack StackOf(const nn::Parameter& parameter, int64_t pitch) {
  const std::vector<int64_t>& rows = parameter.hidden_rows;
  if (rows.empty() || pitch == 0) return {};
  INFINI_CHECK(parameter.shape.rank() == 2 && std::ranges::min(rows) > 0 &&
                   std::reduce(rows.begin(), rows.end()) == parameter.shape[0],
               "[optimizer] '{}' of shape {} does not divide into matrices of {} rows", parameter.name,
               parameter.shape, fmt::join(rows, ", "));
  return {rows, parameter.shape[1], pitch};
}

}  // namespace

FlatParameters::FlatParameters(const std::vector<nn::Parameter>& parameters, bool hidden_apart) {
  std::multimap<std::pair<Stack, bool>, Entry> in_order;  // Equals stay in the order given.
  for (const nn::Parameter& parameter : parameters) {
    const Tensor& value = parameter.value;
    if (!value.requires_grad()) continue;
    INFINI_CHECK(!parameter.shard, "[optimizer] '{}' is one rank's share; use its model's MakeOptimizer",
                 parameter.name);
    CheckSameDevice("optimizer", {parameters[0].value, value});
    INFINI_CHECK(value.dtype() == DType::kFloat32 && value.autograd()->node == nullptr,
                 "[optimizer] '{}' must be a float32 leaf; for lower precision, use Autocast",
                 parameter.name);
    Range range{.length = RoundUp(value.numel(), kParameterAlignment), .decays = value.rank() >= 2};
    if (hidden_apart) range.hidden = StackOf(parameter, range.length);
    in_order.emplace(std::pair(range.hidden, !range.decays), Entry{parameter, range});
  }
  int64_t total = 0;
  for (auto& [place, entry] : in_order) {
    entry.range.offset = std::exchange(total, total + entry.range.length);
    entries_.push_back(entry);
  }
  INFINI_CHECK(!entries_.empty(), "[optimizer] got no parameter that requires a gradient");

  const Device device = parameters[0].value.device();
  weights_ = Zeros({total}, DType::kFloat32, device);
  for (const Entry& entry : entries_) {
    raw::Copy(entry.In(weights_), entry.parameter.value);
    entry.parameter.value.SetData(entry.In(weights_));
  }
  CachingAllocator::Of(device).ReleaseCache();  // The parameters' first homes.

  grads_ = Zeros({total}, DType::kFloat32, device);
  for (const Entry& entry : entries_) {
    const Tensor& value = entry.parameter.value;
    if (value.grad().defined()) raw::Copy(entry.In(grads_), value.grad());
    value.autograd()->grad_buffer = entry.In(grads_);
  }
}

Tensor FlatParameters::Entry::In(const Tensor& buffer) const {
  return buffer.Alias(parameter.value.shape(), ContiguousStrides(parameter.value.shape()), range.offset);
}

Tensor FlatParameters::NewBuffer(bool with_hidden) const {
  int64_t length = 0;
  for (const Entry& entry : entries_) {
    if (with_hidden || entry.range.hidden.rows.empty()) length += entry.range.length;
  }
  return Zeros({length}, weights_.dtype(), weights_.device());
}

std::vector<FlatParameters::Range> FlatParameters::RangesWithGrad() const {
  std::vector<Range> ranges;
  for (const Entry& entry : entries_) {
    const auto& [parameter, range] = entry;
    const Tensor grad = parameter.value.grad();
    if (!grad.defined()) continue;
    INFINI_CHECK(parameter.value.storage() == weights_.storage(),
                 "[optimizer] '{}' was moved, or given to another optimizer, after this one was made",
                 parameter.name);
    // A parameter that was frozen for a while has a new buffer.
    if (grad.storage() != grads_.storage())
      raw::Copy(parameter.value.autograd()->grad_buffer = entry.In(grads_), grad);

    if (!ranges.empty() && ranges.back().decays == range.decays && ranges.back().hidden == range.hidden &&
        ranges.back().offset + ranges.back().length == range.offset) {
      ranges.back().length += range.length;
    } else {
      ranges.push_back(range);
    }
  }
  return ranges;
}

void FlatParameters::ZeroGrad() {
  for (const Entry& entry : entries_) entry.parameter.value.ZeroGrad();
}

std::vector<nn::Parameter> FlatParameters::Views(const Tensor& buffer, bool with_hidden) const {
  std::vector<nn::Parameter> views;
  for (const Entry& entry : entries_) {
    if (with_hidden || entry.range.hidden.rows.empty())
      views.emplace_back(entry.parameter).value = entry.In(buffer);
  }
  return views;
}

Tensor FlatParameters::SquaredGradNorm() {
  Tensor squares = Zeros({}, DType::kFloat32, device());
  for (const Range& range : RangesWithGrad()) raw::AddSquares(squares, range.Of(grads_));
  return squares;
}

void FlatParameters::Update(const std::function<void(const Stretch&)>& update) {
  // See Note [Mirrors]. One that is out of date stays so: a step may cover only some of the weights.
  Storage& storage = *weights_.storage();
  const Tensor mirror = storage.mirror().version == storage.version() ? raw::MirrorOf(weights_) : Tensor();
  for (const Range& range : RangesWithGrad())
    update(
        {range.Of(weights_), range.Of(mirror), range.Of(grads_), range.offset, range.decays, range.hidden});
  if (mirror.defined()) storage.mirror().version = storage.version();
}

}  // namespace infini_train::optim
