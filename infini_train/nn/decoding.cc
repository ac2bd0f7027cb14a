#include "infini_train/nn/decoding.h"

#include "infini_train/nn/int8.h"
#include "infini_train/ops/copy.h"
#include "infini_train/ops/shape.h"

namespace infini_train::nn {
namespace {

// Empty for a layer that DecodeLinear cannot stand in for.
std::optional<DecodeLinearOptions> DecodeOptionsOf(const Linear& layer) {
  if (const auto* int8 = dynamic_cast<const Int8Linear*>(&layer))
    return DecodeLinearOptions{.scales = int8->scales()};
  if (typeid(layer) != typeid(Linear) || layer.weight().dtype() == DType::kFloat64) return std::nullopt;
  return DecodeLinearOptions();
}

DecodeLinearOptions::Norm Before(const Norm& norm, const Tensor& branch) {
  return {branch, norm.weight(), norm.bias(), norm.options()};
}

}  // namespace

Tensor Decode(const Linear& layer, const Tensor& x) {
  const std::optional<DecodeLinearOptions> options = DecodeOptionsOf(layer);
  return options ? DecodeLinear(x, {layer.weight(), layer.bias()}, *options).out : layer.Forward(x);
}

Normed Decode(const Linear& layer, const Norm& norm, const Tensor& x, const Tensor& branch,
              std::optional<Activation> activation) {
  if (std::optional<DecodeLinearOptions> options = DecodeOptionsOf(layer)) {
    options->norm = Before(norm, branch);
    options->activation = activation;
    return DecodeLinear(x, {layer.weight(), layer.bias()}, *options);
  }
  const Normed normed = norm.Forward(x, branch);
  const Tensor out = layer.Forward(normed.out);
  return {normed.sum, activation ? Activate(out, *activation) : out};
}

Tensor Decode(const Classifier& head, const Norm& norm, const Tensor& x, const Tensor& branch) {
  if (typeid(head) != typeid(Classifier) || x.dtype() == DType::kFloat64)
    return To(head.Forward(norm.Forward(x, branch).out), Widen(x.dtype()));
  const Normed padded =
      DecodeLinear(x, {head.weight()}, {.norm = Before(norm, branch), .float32_result = true});
  return Narrow(padded.out, -1, 0, head.classes());
}

}  // namespace infini_train::nn
