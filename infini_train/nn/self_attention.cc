#include "infini_train/nn/self_attention.h"

#include "infini_train/ops/compare.h"
#include "infini_train/ops/masked_attention.h"
#include "infini_train/ops/shape.h"

namespace infini_train::nn {

SelfAttention::SelfAttention(int64_t width, int64_t heads, double dropout)
    : heads_(heads),
      dropout_(dropout),
      qkv_(AddChild<Linear>("qkv", width, 3 * width, LinearOptions{.parts = {width, width, width}})),
      out_(AddChild<Linear>("out", width, width)) {
  INFINI_CHECK(heads > 0 && width % heads == 0, "[attention] a width of {} does not divide into {} heads",
               width, heads);
}

Tensor SelfAttention::Forward(const Tensor& x, const Tensor& is_padding) const {
  INFINI_CHECK(x.rank() == 3, "[attention] shape {} is not (batch, length, width)", x.shape());
  const int64_t batch = x.size(0);
  const int64_t length = x.size(1);
  AttentionOptions options{.dropout = training() ? dropout_ : 0};
  if (is_padding.defined()) {
    INFINI_CHECK(is_padding.shape() == x.shape().Without(-1),
                 "[attention] a padding mask of shape {} does not match an input of shape {}",
                 is_padding.shape(), x.shape());
    options.mask = Reshape(!is_padding, {batch, 1, 1, length});
  }
  const Tensor packed = Reshape(qkv_(x), {batch, length, 3 * heads_, x.size(2) / heads_});
  const std::vector<Tensor> qkv = Chunk(Transpose(packed, 1, 2), 3, 1);
  const Tensor mixed = ScaledDotProductAttention(qkv[0], qkv[1], qkv[2], options);
  return out_(Reshape(Transpose(mixed, 1, 2), x.shape()));
}

}  // namespace infini_train::nn
