#include "infini_train/nn/lora.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <typeinfo>

#include "infini_train/core/repeated_work.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/ops/linear.h"
#include "infini_train/ops/shape.h"

namespace infini_train::nn {
namespace {

class AdaptedLinear final : public Linear {
 public:
  AdaptedLinear(const Linear& base, const std::vector<RowRange>& ranges, const LoraOptions& options)
      : Linear(base.Parameters()),
        lora_(AddChild<LoraAdapters>("lora", base.Parameters()[0], ranges, options)) {}

  Tensor Forward(const Tensor& x) const override { return lora_(x, weight(), bias()); }
  std::optional<LinearWeights> Weights() const override { return lora_->Adapted(weight(), bias()); }

 private:
  Child<LoraAdapters> lora_;
};

// Its loss holds all logits at once, because the chunked op takes only a plain weight.
class AdaptedClassifier final : public Classifier {
 public:
  AdaptedClassifier(const Classifier& base, const std::vector<RowRange>& ranges, const LoraOptions& options)
      : Classifier(base.Parameters()[0]),
        lora_(AddChild<LoraAdapters>("lora", base.Parameters()[0], ranges, options)) {}

  Tensor Forward(const Tensor& x) const override {
    return Narrow(lora_(x, weight(), Tensor()), -1, 0, classes());
  }
  Tensor Loss(const Tensor& x, const Tensor& targets, Reduction reduction) const override {
    return CrossEntropy(lora_(x, weight(), Tensor()), targets, LossOptions(reduction));
  }

 private:
  Child<LoraAdapters> lora_;
};

void SetAllMerged(const Module& model, bool merged) {
  for (const auto& [name, layer] : model.Descendants()) {
    if (LoraAdapters* adapters = AdaptersOf(*layer)) adapters->SetMerged(layer->State().at("weight"), merged);
  }
}

}  // namespace

LoraAdapters::LoraAdapters(const Parameter& weight, const std::vector<RowRange>& ranges,
                           const LoraOptions& options)
    : options_(options) {
  constexpr int64_t kMaxLoraRank = 1 << 14;
  const auto [rank, alpha, rank_stabilized] = options;
  INFINI_CHECK(rank >= 1 && rank <= kMaxLoraRank, "the LoRA rank must be from 1 to {}, not {}", kMaxLoraRank,
               rank);
  INFINI_CHECK(alpha > 0 && std::isfinite(alpha), "the LoRA alpha must be positive, not {}", alpha);
  const int64_t inputs = weight.shape[1];
  std::vector<int64_t> b_rows(ranges.size());
  std::ranges::transform(ranges, b_rows.begin(), &RowRange::count);
  // Each range's factor is a hidden matrix, if the weight is one.
  const auto stack = [&](const char* name, const std::vector<int64_t>& rows, int64_t columns, Init init) {
    const Shape shape = {std::reduce(rows.begin(), rows.end()), columns};
    return AddParameter({.name = name,
                         .value = Tensor::Empty(shape, DType::kFloat32, Device::Meta()).set_requires_grad(),
                         .init = init,
                         .hidden_rows = weight.hidden_rows.empty() ? weight.hidden_rows : rows});
  };
  // A starts with the variance that PEFT gives it.
  update_ = {
      .a = stack("a", std::vector(ranges.size(), rank), inputs, {.stddev = 1 / std::sqrt(3.0 * inputs)}),
      .b = stack("b", b_rows, rank, {}),
      .ranges = ranges,
      .scale = alpha / (rank_stabilized ? std::sqrt(rank) : rank)};
}

Tensor LoraAdapters::Forward(const Tensor& x, const Tensor& weight, const Tensor& bias) const {
  return infini_train::Linear(x, Adapted(weight, bias));
}

Tensor LoraAdapters::MergedWith(const Tensor& weight) const {
  Tensor sum = raw::Clone(weight, Widen(weight.dtype()), weight.device());
  if (!merged_) AddUpdate(sum, 1);
  return sum;
}

void LoraAdapters::SetMerged(const Tensor& weight, bool merged) {
  RepeatedWork::Invalidate();
  if (merged != merged_) AddUpdate(weight, merged ? 1 : -1);
  merged_ = merged;
}

void LoraAdapters::AddUpdate(const Tensor& weight, double sign) const {
  CheckSameDevice("merge_lora", {weight, update_.a, update_.b});
  const Tensor a =
      raw::Map(kernels::Affine{.scale = sign * update_.scale}, raw::Cast(update_.a, weight.dtype()));
  const Tensor b = raw::Cast(update_.b, weight.dtype());
  for (size_t i = 0; i < update_.ranges.size(); ++i) {
    const auto [first, count] = update_.ranges[i];
    raw::MatmulInto({raw::Narrow(weight, 0, first, count), true}, update_.PartOfB(b, i),
                    update_.PartOfA(a, i));
  }
}

void AddLora(Module& model, std::string_view layer, const LoraOptions& options,
             std::vector<RowRange> ranges) {
  const Module& base = model.Descendant(layer);
  INFINI_CHECK(AdaptersOf(base) == nullptr, "the layer '{}' has adapters already", layer);
  // Any other derived class has a Forward of its own, which the swap would lose.
  const bool linear = typeid(base) == typeid(Linear);
  INFINI_CHECK(linear || typeid(base) == typeid(Classifier), "LoRA needs a linear layer, which '{}' is not",
               layer);
  const std::vector<Parameter> parameters = base.Parameters();
  const int64_t rows = parameters[0].shape[0];
  if (ranges.empty()) ranges = {{0, rows}};
  for (const auto& [first, count] : ranges) {
    INFINI_CHECK(first >= 0 && count > 0 && first <= rows - count, "'{}' has {} rows, not {} from {}", layer,
                 rows, count, first);
  }

  if (linear) {
    model.Replace(layer, std::make_shared<AdaptedLinear>(static_cast<const Linear&>(base), ranges, options));
  } else {
    model.Replace(layer,
                  std::make_shared<AdaptedClassifier>(static_cast<const Classifier&>(base), ranges, options));
  }
  for (const Parameter& parameter : parameters) parameter.value.set_requires_grad(false);
}

LoraAdapters* AdaptersOf(const Module& layer) {
  const auto children = layer.Descendants();
  return children.empty() ? nullptr : dynamic_cast<LoraAdapters*>(children[0].second.get());
}

std::optional<std::string_view> AdaptedLayerOf(std::string_view parameter) {
  const size_t end = parameter.find(".lora.");
  if (end == parameter.npos) return std::nullopt;
  return parameter.substr(0, end);
}

void StoreFrozenMatricesAs(const Module& model, DType dtype) {
  for (const Parameter& parameter : model.Parameters()) {
    if (parameter.shape.rank() == 2 && !parameter.value.requires_grad())
      parameter.MoveTo(dtype, parameter.value.device());
  }
}

void MergeLora(Module& model) {
  for (const auto& [name, layer] : model.Descendants()) {
    if (AdaptersOf(*layer) == nullptr) continue;
    const DType dtype = layer->State().at("weight").dtype();
    INFINI_CHECK(!IsHalf(dtype),
                 "merging into the {} weight of '{}' would lose much of the update; convert the model to "
                 "float32 first",
                 dtype, name);
    if (auto* classifier = dynamic_cast<Classifier*>(layer.get())) classifier->Untie();
  }
  SetAllMerged(model, true);
}

void UnmergeLora(Module& model) { SetAllMerged(model, false); }

}  // namespace infini_train::nn
