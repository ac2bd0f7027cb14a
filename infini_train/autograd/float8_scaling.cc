#include "infini_train/autograd/float8_scaling.h"

#include <algorithm>

#include "infini_train/core/repeated_work.h"
#include "infini_train/kernels/raw.h"

namespace infini_train {

Float8Layer::Float8Layer(std::string name, Tensor weight, const Tensor& states)
    : input{raw::Select(states, 0, 0)},
      output{raw::Select(states, 0, 1)},
      output_grad{raw::Select(states, 0, 2)},
      name_(std::move(name)),
      weight_(std::move(weight)),
      weight_range_{raw::Select(states, 0, 3)} {}

const Factor& Float8Layer::Quantized(const Tensor& values) {
  const std::shared_ptr<Storage>& original = values.storage();
  if (original_version_ == original->version() && original_.lock() == original) {
    RepeatedWork::NoteCopy(original, copies_.by_rows.storage());
    return copies_;
  }
  if (!copies_.by_rows.defined()) {
    copies_ = {raw::EmptyFloat8(values.shape(), DType::kFloat8E4M3, values.device()),
               raw::EmptyFloat8ByColumns(values.shape(), DType::kFloat8E4M3, values.device())};
  }
  // A frozen weight's copies are made once, so they get the unit that suits its values as they are.
  kernels::Float8Range own;
  if (!weight_.requires_grad()) own.state = raw::Accumulator({weight_range_.state.NewEmpty({2})});
  raw::Quantize({.by_rows = copies_.by_rows, .by_columns = copies_.by_columns, .in = values},
                own.state.defined() ? own : weight_range_);
  original_ = original;
  original_version_ = original->version();
  return copies_;
}

Float8Scaling::Float8Scaling(const std::map<std::string, Tensor>& weights, Device device) {
  const auto is_matrix = [](const auto& named) { return named.second.rank() == 2; };
  const int64_t count = std::ranges::count_if(weights, is_matrix);
  table_ = Tensor::Empty({count, Float8Layer::kRanges, 2}, DType::kFloat32, device);
  raw::Fill(table_, 0);
  for (const auto& named : weights) {
    if (is_matrix(named))
      layers_.emplace_back(named.first, named.second, raw::Select(table_, 0, std::ssize(layers_)));
  }
}

void Float8Scaling::Advance() {
  const Tensor peaks = raw::Select(table_, 2, 0), seen = raw::Select(table_, 2, 1);
  raw::MapInto(kernels::TrackPeak(), {peaks, seen, peaks, seen});
}

std::map<std::string, Tensor> Float8Scaling::State() const {
  std::map<std::string, Tensor> state;
  for (int64_t i = 0; i < std::ssize(layers_); ++i)
    state[layers_[i].name_ + ".float8_peaks"] = raw::Select(raw::Select(table_, 0, i), 1, 0);
  return state;
}

Float8Layer* Float8Scaling::Find(const Tensor& weight) {
  const auto found =
      std::ranges::find_if(layers_, [&](const Float8Layer& layer) { return layer.weight_.IsSame(weight); });
  return found != layers_.end() ? &*found : nullptr;
}

void Float8Scaling::Release(const Tensor& weight) {
  if (Float8Layer* layer = Find(weight)) {
    layer->copies_ = {};
    layer->original_.reset();
  }
}

}  // namespace infini_train
