#include "infini_train/models/dropout.h"

#include "infini_train/ops/attention.h"
#include "infini_train/ops/compare.h"
#include "infini_train/ops/create.h"
#include "infini_train/ops/dropout.h"
#include "infini_train/ops/elementwise.h"
#include "infini_train/ops/masked_attention.h"
#include "infini_train/ops/shape.h"

namespace infini_train::models {

Tensor PassDropout::OfEmbedding(const Tensor& x) const {
  return rates_.embedding == 0 ? x : AtSite(0, [&] { return Dropout(x, rates_.embedding); });
}

PassDropout PassDropout::InBlock(int64_t index) const {
  PassDropout block = *this;
  block.first_site_ = 1 + 3 * index;
  return block;
}

Tensor PassDropout::OfBranch(int branch, const Tensor& x) const {
  return rates_.residual == 0 ? x : AtSite(branch, [&] { return Dropout(x, rates_.residual); });
}

Tensor PassDropout::Attend(const Tensor& qkv, int64_t kv_heads, const Tensor& positions) const {
  if (rates_.attention == 0) return CausalAttention(qkv, kv_heads, positions);
  const int64_t batch = qkv.size(0), length = qkv.size(1);
  AttentionOptions options{.dropout = rates_.attention, .causal = true};
  if (positions.defined()) {
    const Tensor places = Arange(length, DType::kInt64, qkv.device());
    options.mask = places >= Reshape(places - positions, {batch, 1, 1, length, 1});
  }
  // As (batch, kv_heads, heads in a group or 1, length, head size).
  std::vector<Tensor> parts = Split(qkv, {qkv.size(2) - 2 * kv_heads, kv_heads, kv_heads}, 2);
  for (Tensor& part : parts)
    part = Permute(Reshape(part, {batch, length, kv_heads, -1, qkv.size(3)}), {0, 2, 3, 1, 4});
  const Tensor mixed =
      AtSite(2, [&] { return ScaledDotProductAttention(parts[0], parts[1], parts[2], options); });
  return Flatten(Permute(mixed, {0, 3, 1, 2, 4}), 2, 3);
}

Tensor PassDropout::AtSite(int site, const std::function<Tensor()>& draw) const {
  const std::vector<Tensor> seed = {seeds_ + (first_site_ + site)};
  const auto scope = autograd::DrawScope::Replay(seed);
  return draw();
}

}  // namespace infini_train::models
