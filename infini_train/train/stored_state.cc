#include "infini_train/train/stored_state.h"

#include <algorithm>
#include <numeric>

namespace infini_train::train {
namespace {

// Of the vector of the whole tensor's first values.
nn::Part SampleOf(nn::Part part) {
  constexpr int64_t kSampleValues = 256;
  const int64_t count = std::min(part.whole.numel(), kSampleValues);
  std::vector<nn::Piece> runs;
  for (const auto& [box, values] : part.pieces) {
    const bool has_gaps = box.sizes.rank() == 2 && box.sizes[1] < part.whole[1];
    const int64_t length = has_gaps ? box.sizes[1] : values.numel();
    const Shape strides = ContiguousStrides(part.whole);
    int64_t first = std::inner_product(strides.begin(), strides.end(), box.start.begin(), int64_t{0});
    for (int64_t at = 0; at < values.numel() && first < count; at += length, first += part.whole[-1]) {
      const Shape sizes = {std::min(length, count - first)};
      runs.push_back({{{first}, sizes}, values.Alias(sizes, {1}, values.offset() + at)});
    }
  }
  part.whole = {count};
  part.pieces = runs;
  return part;
}

}  // namespace

StoredState::StoredState(const nn::Module& model, const RunRecord& record) {
  for (const nn::Parameter& parameter : model.Parameters()) {
    const nn::Part part = parameter.PartOf(parameter.value);
    if (record.lora && !parameter.value.requires_grad()) {
      base_samples.emplace(parameter.name, SampleOf(part));
    } else {
      weights.emplace(parameter.name, part);
    }
  }
}

}  // namespace infini_train::train
