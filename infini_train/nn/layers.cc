#include "infini_train/nn/layers.h"

#include <cmath>

#include "infini_train/ops/embedding.h"
#include "infini_train/ops/linear.h"
#include "infini_train/ops/shape.h"

namespace infini_train::nn {
namespace {

// A weight with a row for each token or class, and rows of padding.
Parameter TableWeight(int64_t rows, int64_t width, double stddev, int64_t row_multiple) {
  const Tensor value = Tensor::Empty({RoundUp(rows, row_multiple), width}, DType::kFloat32, Device::Meta());
  return {.name = "weight",
          .value = value.set_requires_grad(),
          .shape = {rows, width},
          .init = {.stddev = stddev},
          .hidden_rows = {}};
}

Parameter LinearWeight(int64_t inputs, int64_t outputs, const LinearOptions& options) {
  return {.name = "weight",
          .value = Tensor::Empty({outputs, inputs}, DType::kFloat32, Device::Meta()).set_requires_grad(),
          .init = {.stddev = options.stddev.value_or(1 / std::sqrt(3.0 * inputs))},
          .hidden_rows = options.parts.empty() ? std::vector{outputs} : options.parts};
}

}  // namespace

Linear::Linear(int64_t inputs, int64_t outputs, const LinearOptions& options)
    : weight_(AddParameter(LinearWeight(inputs, outputs, options))),
      bias_(options.bias ? AddParameter("bias", {outputs}, {}) : Tensor()) {}

Linear::Linear(const std::vector<Parameter>& weight_and_bias)
    : weight_(AddParameter(weight_and_bias.at(0))),
      bias_(weight_and_bias.size() > 1 ? AddParameter(weight_and_bias[1]) : Tensor()) {}

Tensor Linear::Forward(const Tensor& x) const { return infini_train::Linear(x, weight_, bias_); }

std::optional<LinearWeights> Linear::Weights() const {
  if (typeid(*this) != typeid(Linear)) return std::nullopt;
  return LinearWeights{weight_, bias_};
}

Embedding::Embedding(int64_t rows, int64_t width, double stddev, int64_t row_multiple)
    : Embedding(TableWeight(rows, width, stddev, row_multiple)) {}

Embedding::Embedding(const Parameter& weight) : rows_(weight.shape[0]), weight_(AddParameter(weight)) {}

Tensor Embedding::Forward(const Tensor& ids) const { return infini_train::Embedding(ids, weight_, rows_); }

Classifier::Classifier(int64_t inputs, int64_t classes, double stddev)
    : classes_(classes), weight_(AddParameter(TableWeight(classes, inputs, stddev, kRowMultiple))) {}

Classifier::Classifier(const Embedding& tied) : Classifier(tied.Parameters()[0]) {}

Classifier::Classifier(const Parameter& weight) : classes_(weight.shape[0]), weight_(AddParameter(weight)) {}

Tensor Classifier::Forward(const Tensor& x) const {
  return Narrow(infini_train::Linear(x, weight_), -1, 0, classes_);
}

Tensor Classifier::Loss(const Tensor& x, const Tensor& targets, Reduction reduction) const {
  return LinearCrossEntropy(x, weight_, targets, LossOptions(reduction));
}

Norm::Norm(int64_t width, NormOptions options)
    : options_(options),
      weight_(AddParameter("weight", {width}, {.mean = 1})),
      bias_(options.kind == NormKind::kLayer ? AddParameter("bias", {width}, {}) : Tensor()) {}

}  // namespace infini_train::nn
