#include "infini_train/ops/attention.h"

#include <cmath>

#include "infini_train/autograd/graph.h"
#include "infini_train/kernels/rope.h"
#include "infini_train/ops/embedding.h"

namespace infini_train {
namespace {

using autograd::Gradients;
using autograd::Record;
using autograd::Saved;

// Returns the number of query heads.
int64_t CheckPacked(std::string_view op, const Tensor& qkv, int64_t kv_heads) {
  INFINI_CHECK(qkv.rank() == 4 && IsFloating(qkv.dtype()),
               "[{}] needs floats of shape (batch,length,heads,size), not {} {}", op, qkv.dtype(),
               qkv.shape());
  const int64_t heads = qkv.size(2) - 2 * kv_heads;
  INFINI_CHECK(kv_heads > 0 && heads > 0 && heads % kv_heads == 0,
               "[{}] shape {} does not hold whole groups of queries for {} key and value heads", op,
               qkv.shape(), kv_heads);
  return heads;
}

kernels::Qkv Unpack(const Tensor& qkv, int64_t kv_heads) {
  const int64_t heads = qkv.size(2) - 2 * kv_heads;
  return {raw::Narrow(qkv, 2, 0, heads), raw::Narrow(qkv, 2, heads, kv_heads),
          raw::Narrow(qkv, 2, heads + kv_heads, kv_heads)};
}

Tensor Rotated(const Tensor& qkv, int64_t kv_heads, const RopeAngles& angles, bool inverse) {
  Tensor out = qkv.NewEmpty(qkv.shape());
  kernels::rope(qkv.device(), {out, qkv, qkv.size(2) - kv_heads, angles.cos, angles.sin, inverse});
  return out;
}

}  // namespace

Tensor CausalAttention(const Tensor& qkv, int64_t kv_heads, const Tensor& positions) {
  CheckSameDevice("attention", {qkv, positions});
  const int64_t heads = CheckPacked("attention", qkv, kv_heads);
  INFINI_CHECK(!positions.defined() || positions.shape() == Shape({qkv.size(0), qkv.size(1)}),
               "[attention] positions of shape {} do not match heads of shape {}", positions.shape(),
               qkv.shape());
  const Tensor packed = raw::Contiguous(raw::Cast(qkv, autograd::ComputeDType(qkv.dtype())));
  const Tensor starts = positions.defined() ? AsIndices("attention", positions) : positions;
  const Tensor log_sum_exp =
      Tensor::Empty({qkv.size(0), heads, qkv.size(1)}, Widen(packed.dtype()), qkv.device());
  const double scale = 1 / std::sqrt(qkv.size(3));
  Tensor out = packed.NewEmpty(qkv.shape().With(2, heads));
  if (out.numel() > 0)
    kernels::attention(out.device(), {out, log_sum_exp, Unpack(packed, kv_heads), starts, scale});

  Record("attention", {qkv}, {out},
         [=, qkv = Saved(packed), out = Saved(out), positions = Saved(starts)](Gradients& grads) {
           const Tensor grad = qkv->NewEmpty(qkv->shape());
           if (grad.numel() > 0) {
             kernels::attention_backward(grad.device(), Unpack(grad, kv_heads),
                                         raw::Contiguous(grads.output()),
                                         {*out, log_sum_exp, Unpack(*qkv, kv_heads), *positions, scale});
           }
           grads.Add(0, grad);
         });
  return out;
}

Tensor Rope(const Tensor& qkv, int64_t kv_heads, const RopeAngles& angles) {
  CheckSameDevice("rope", {qkv, angles.cos, angles.sin});
  CheckPacked("rope", qkv, kv_heads);
  const Shape pairs = {qkv.size(0), qkv.size(1), 1, qkv.size(3) / 2};
  INFINI_CHECK(qkv.size(3) % 2 == 0 && angles.cos.shape() == angles.sin.shape() &&
                   BroadcastShapes("rope", pairs, angles.cos.shape()) == pairs,
               "[rope] angles of shapes {} and {} do not match heads of shape {}", angles.cos.shape(),
               angles.sin.shape(), qkv.shape());
  INFINI_CHECK(!autograd::IsRecording({angles.cos, angles.sin}), "[rope] has no gradient for its angles");
  Tensor out = Rotated(qkv, kv_heads, angles, false);
  Record("rope", {qkv}, {out},
         [kv_heads, cos = Saved(angles.cos), sin = Saved(angles.sin)](Gradients& grads) {
           grads.Add(0, Rotated(grads.output(), kv_heads, {*cos, *sin}, true));
         });
  return out;
}

}  // namespace infini_train
