#include "infini_train/ops/decode.h"

#include <cmath>

#include "infini_train/autograd/graph.h"
#include "infini_train/kernels/decode.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/ops/create.h"
#include "infini_train/ops/embedding.h"

namespace infini_train {
namespace {

Tensor Dense(const Tensor& x) { return x.defined() ? raw::Contiguous(x) : x; }
Tensor DenseMatrix(const Tensor& x) { return x.defined() ? raw::Rows(raw::Contiguous(x)) : x; }

kernels::Epilogue EpilogueOf(std::optional<Activation> activation) {
  if (!activation) return kernels::Epilogue::kNone;
  if (activation == Activation::kGeluTanh) return kernels::Epilogue::kGeluTanh;
  if (activation == Activation::kGelu) return kernels::Epilogue::kGelu;
  return activation == Activation::kRelu ? kernels::Epilogue::kRelu : kernels::Epilogue::kSwiGlu;
}

void CheckDecodeLinear(const Tensor& x, const LinearWeights& weights, const DecodeLinearOptions& options) {
  const Tensor &weight = weights.weight, &bias = weights.bias;
  const DecodeLinearOptions::Norm norm = options.norm.value_or(DecodeLinearOptions::Norm());
  CheckSameDevice("decode_linear", {x, weight, bias, options.scales, norm.branch, norm.weight, norm.bias});
  INFINI_CHECK(!autograd::IsRecording({x, weight, bias, norm.branch, norm.weight, norm.bias}),
               "[decode_linear] has no gradient; call it under NoGrad");
  INFINI_CHECK(!weights.update.a.defined(), "[decode_linear] takes no low-rank update; merge it first");
  INFINI_CHECK(Widen(x.dtype()) == DType::kFloat32 &&
                   (options.scales.defined() ? weight.dtype() == DType::kInt8 : IsFloating(weight.dtype())),
               "[decode_linear] cannot multiply {} by {}", x.dtype(), weight.dtype());
  const auto fits = [](const Tensor& part, const Shape& shape) {
    return !part.defined() || part.shape() == shape;
  };
  INFINI_CHECK(x.numel() > 0 && weight.rank() == 2 && x.size(-1) == weight.size(1) &&
                   fits(bias, {weight.size(0)}) && fits(options.scales, {weight.size(0)}) &&
                   fits(norm.branch, x.shape()) && fits(norm.weight, {x.size(-1)}) &&
                   fits(norm.bias, {x.size(-1)}) &&
                   (options.activation != Activation::kSwiGlu || weight.size(0) % 2 == 0),
               "[decode_linear] an input of shape {}, a weight of shape {} and their companions do not match",
               x.shape(), weight.shape());
}

}  // namespace

Int8Matrix QuantizeRows(const Tensor& matrix) {
  INFINI_CHECK(matrix.rank() == 2 && matrix.numel() > 0 && IsFloating(matrix.dtype()),
               "[quantize] needs a floating matrix, not {} {}", matrix.dtype(), matrix.shape());
  Int8Matrix rounded{Tensor::Empty(matrix.shape(), DType::kInt8, matrix.device()),
                     Tensor::Empty({matrix.size(0)}, DType::kFloat32, matrix.device())};
  kernels::quantize(matrix.device(), rounded.values, rounded.scales, Dense(matrix));
  return rounded;
}

Normed DecodeLinear(const Tensor& x, const LinearWeights& weights, const DecodeLinearOptions& options) {
  CheckDecodeLinear(x, weights, options);
  const Tensor &weight = weights.weight, &bias = weights.bias;
  const DType dtype = autograd::ComputeDType(x.dtype());
  const int64_t outputs = weight.size(0) / (options.activation == Activation::kSwiGlu ? 2 : 1);
  Normed result{x, Tensor::Empty(x.shape().With(-1, outputs),
                                 options.float32_result ? DType::kFloat32 : dtype, x.device())};
  kernels::MatvecArgs args{
      .out = raw::Rows(result.out),
      .x = DenseMatrix(options.norm ? x : raw::Cast(x, dtype)),
      .weight = Dense(options.scales.defined() ? weight : raw::CastWeight(weight, dtype)),
      .scales = Dense(options.scales),
      .bias = bias.defined() ? Dense(raw::Cast(bias, DType::kFloat32)) : bias,
      .epilogue = EpilogueOf(options.activation),
      .dtype = dtype};
  if (const auto& norm = options.norm) {
    if (norm->branch.defined()) args.norm.sum = raw::Rows(result.sum = x.NewEmpty(x.shape()));
    args.norm.branch = DenseMatrix(norm->branch);
    args.norm.weight = Dense(norm->weight);
    args.norm.bias = Dense(norm->bias);
    args.norm.epsilon = norm->options.epsilon;
    args.norm.center = norm->options.kind == NormKind::kLayer;
  }
  kernels::matvec(x.device(), args);
  return result;
}

KeysAndValues::KeysAndValues(int64_t rows, int64_t capacity, const Tensor& qkv, int64_t kv_heads)
    : cache_(Zeros(
          {rows, 2 * kv_heads, capacity, RoundUp(qkv.size(3), kernels::CachedAttentionArgs::kHeadMultiple)},
          autograd::ComputeDType(qkv.dtype()), qkv.device())),
      counters_(Zeros({rows, qkv.size(2) - 2 * kv_heads}, DType::kInt32, qkv.device())) {}

void KeysAndValues::Store(int64_t row, const Tensor& qkv) const {
  const Tensor fresh = raw::Narrow(raw::Select(qkv, 0, 0), 1, counters_.size(1), cache_.size(1));
  const Tensor place =
      raw::Narrow(raw::Narrow(raw::Select(cache_, 0, row), 1, 0, qkv.size(1)), 2, 0, qkv.size(3));
  raw::Copy(raw::Transpose(place, 0, 1), fresh);
}

Tensor KeysAndValues::Attend(const Tensor& qkv, const Tensor& positions,
                             const std::optional<RopeAngles>& angles, const Tensor& owners) const {
  const int64_t rows = cache_.size(0), heads = counters_.size(1), size = qkv.size(-1);
  CheckSameDevice("cached_attention", {cache_, qkv, positions, owners});
  INFINI_CHECK(!autograd::IsRecording({qkv}), "[cached_attention] has no gradient; call it under NoGrad");
  INFINI_CHECK(
      qkv.shape() == Shape({rows, 1, heads + cache_.size(1), size}) &&
          RoundUp(size, kernels::CachedAttentionArgs::kHeadMultiple) == cache_.size(3) &&
          positions.numel() == rows && (!owners.defined() || owners.shape() == Shape({rows, cache_.size(2)})),
      "[cached_attention] heads of shape {} at positions of shape {} do not match a cache of shape {}",
      qkv.shape(), positions.shape(), cache_.shape());
  const auto by_row = [&](const Tensor& x) { return Dense(raw::Reshape(x, {rows, size / 2})); };
  Tensor out = cache_.NewEmpty({rows, 1, heads, size});
  kernels::cached_attention(out.device(), {.out = raw::Select(out, 1, 0),
                                           .cache = cache_,
                                           .counters = counters_,
                                           .qkv = Dense(raw::Select(raw::Cast(qkv, cache_.dtype()), 1, 0)),
                                           .positions = AsIndices("cached_attention", positions),
                                           .owners = Dense(owners),
                                           .cos = angles ? by_row(angles->cos) : Tensor(),
                                           .sin = angles ? by_row(angles->sin) : Tensor(),
                                           .scale = 1 / std::sqrt(size)});
  return out;
}

}  // namespace infini_train
