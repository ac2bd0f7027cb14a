#include "infini_train/nn/int8.h"

#include "infini_train/nn/lora.h"
#include "infini_train/ops/ops.h"

namespace infini_train::nn {
namespace {

// The layer's own parameters, without any adapters, and with `weight` as the first one's value.
std::vector<Parameter> WithWeight(const Module& layer, const Tensor& weight) {
  std::vector<Parameter> own = layer.Parameters();
  std::erase_if(own,
                [](const Parameter& parameter) { return parameter.name.find('.') != std::string::npos; });
  own[0].value = weight;
  return own;
}

Tensor MergedWeight(const Module& layer) {
  const Tensor weight = layer.State().at("weight");
  const LoraAdapters* adapters = AdaptersOf(layer);
  return adapters != nullptr ? adapters->MergedWith(weight) : weight;
}

}  // namespace

Int8Linear::Int8Linear(const Linear& layer, const Int8Matrix& weight)
    : Linear(WithWeight(layer, weight.values)),
      scales_(AddParameter({.name = "scales", .value = weight.scales})) {}

Tensor Int8Linear::Forward(const Tensor& x) const {
  return DecodeLinear(x, {weight(), bias()}, {.scales = scales_}).out;
}

struct Int8Classifier::Rounded {
  Rounded(const Tensor& weight, int64_t padded_rows) {
    const Tensor padded = Zeros({padded_rows, weight.size(1)}, DType::kFloat32, weight.device());
    const Tensor centered = Narrow(padded, 0, 0, weight.size(0));
    CopyInto(centered, weight);
    means = Mean(centered, 0);
    AddInto(centered, means, -1);
    const Tensor variances = Mean(centered * centered, 0);
    // Relative to the typical column, so that scaled inputs stay in float16's range.
    const Tensor relative = variances / (Mean(variances) + 1e-30);
    spreads = Sqrt(relative + 1e-6);
    matrix = QuantizeRows(padded / spreads);
  }

  Tensor means, spreads;
  Int8Matrix matrix;
};

Int8Classifier::Int8Classifier(const Classifier& layer, const Tensor& weight)
    : Int8Classifier(layer, Rounded(weight, layer.weight().size(0))) {}

Int8Classifier::Int8Classifier(const Classifier& layer, const Rounded& rounded)
    : Classifier(WithWeight(layer, rounded.matrix.values)[0]),
      scales_(AddParameter({.name = "scales", .value = rounded.matrix.scales})),
      column_means_(AddParameter({.name = "column_means", .value = rounded.means})),
      column_scales_(AddParameter({.name = "column_scales", .value = rounded.spreads})) {}

Tensor Int8Classifier::Forward(const Tensor& x) const {
  const Tensor shared = Reshape(Sum(x * column_means_, -1), x.shape().With(-1, 1));
  const Tensor own =
      DecodeLinear(x * column_scales_, {weight()}, {.scales = scales_, .float32_result = true}).out;
  return Narrow(own + shared, -1, 0, classes());
}

Tensor Int8Classifier::Loss(const Tensor& x, const Tensor& targets, Reduction reduction) const {
  return CrossEntropy(Forward(x), targets, LossOptions(reduction));
}

void QuantizeToInt8(Module& model) {
  const NoGrad no_grad;
  // By name, so that each old weight is freed as soon as it is replaced.
  std::vector<std::string> names;
  for (const auto& [name, layer] : model.Descendants()) {
    const auto* linear = dynamic_cast<const Linear*>(layer.get());
    const auto* classifier = dynamic_cast<const Classifier*>(layer.get());
    if (linear == nullptr && classifier == nullptr) continue;
    const Tensor& weight = linear != nullptr ? linear->weight() : classifier->weight();
    if (weight.device() == Device::Meta() || weight.dtype() == DType::kInt8) continue;
    const Module& module = *layer;
    // Any other derived class has a Forward of its own, which the swap would lose.
    INFINI_CHECK(typeid(module) == typeid(Linear) || typeid(module) == typeid(Classifier) ||
                     AdaptersOf(module) != nullptr,
                 "the layer '{}' is of a class that has no int8 form", name);
    names.push_back(name);
  }
  for (const std::string& name : names) {
    const Module& layer = model.Descendant(name);
    if (const auto* linear = dynamic_cast<const Linear*>(&layer)) {
      model.Replace(name, std::make_shared<Int8Linear>(*linear, QuantizeRows(MergedWeight(layer))));
    } else {
      model.Replace(
          name, std::make_shared<Int8Classifier>(static_cast<const Classifier&>(layer), MergedWeight(layer)));
    }
  }
}

}  // namespace infini_train::nn
