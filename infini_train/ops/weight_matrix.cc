#include "infini_train/ops/weight_matrix.h"

#include "infini_train/autograd/mode.h"
#include "infini_train/kernels/raw.h"

namespace infini_train {
namespace {

Factor Quantized(const Tensor& x, DType dtype, kernels::Float8Range& range, bool twice,
                 const kernels::Destination& column_sums = {}) {
  const Tensor by_rows = raw::EmptyFloat8(x.shape(), dtype, x.device());
  const Tensor by_columns = twice ? raw::EmptyFloat8ByColumns(x.shape(), dtype, x.device()) : Tensor();
  raw::Quantize({by_rows, by_columns, column_sums, x}, range);
  return {by_rows, twice ? by_columns : by_rows};
}

}  // namespace

Float8Layer* Float8LayerOf(const Tensor& weight) {
  Float8Scaling* scaling = autograd::current_mode.float8;
  const bool suits = scaling != nullptr && weight.rank() == 2 && weight.numel() > 0 &&
                     (weight.size(0) | weight.size(1)) % kernels::kFloat8Multiple == 0 &&
                     autograd::ComputeDType(weight.dtype()) == DType::kBFloat16;
  return suits ? scaling->Find(weight) : nullptr;
}

Tensor WeightMatrix::Forward() const {
  return raw::Transpose(float8_ != nullptr ? float8_->Quantized(*values_).by_rows : *values_);
}

Tensor WeightMatrix::Backward() const {
  return float8_ != nullptr ? float8_->Quantized(*values_).by_columns : *values_;
}

Factor WeightMatrix::Input(const Tensor& x) const {
  if (IsFloat8(x.dtype())) return {x, x};
  const Tensor cast = raw::Cast(x, dtype_);
  if (float8_ == nullptr) return {cast, cast};
  return Quantized(cast, DType::kFloat8E4M3, float8_->input, needs_grad_ && widens());
}

Factor WeightMatrix::OutputGrad(const Tensor& grad, const kernels::Destination& bias_grad) const {
  const bool has_bias = bias_grad.tensor.defined();
  if (IsFloat8(grad.dtype())) {
    if (has_bias) kernels::recode(grad.device(), {.column_sums = bias_grad, .in = grad});
  } else if (float8_ != nullptr) {
    return Quantized(grad, DType::kFloat8E5M2, float8_->output_grad, needs_grad_ && !widens(), bias_grad);
  } else if (has_bias) {
    raw::SumInto(bias_grad, grad);
  }
  return {grad, grad};
}

}  // namespace infini_train
