#include "infini_train/ops/masked_attention.h"

#include <cmath>

#include "infini_train/ops/activation.h"
#include "infini_train/ops/compare.h"
#include "infini_train/ops/copy.h"
#include "infini_train/ops/create.h"
#include "infini_train/ops/dropout.h"
#include "infini_train/ops/linear.h"
#include "infini_train/ops/reduce.h"
#include "infini_train/ops/shape.h"

namespace infini_train {
namespace {

// What the options add to the scores, in the least shape that says it; undefined if nothing.
Tensor ScoreBias(const Tensor& scores, const AttentionOptions& options) {
  Tensor bias = options.mask;
  if (bias.defined()) {
    INFINI_CHECK(bias.dtype() == DType::kBool || IsFloating(bias.dtype()),
                 "[attention] needs a bool or floating mask, not {}; compare it with 0", bias.dtype());
    INFINI_CHECK(BroadcastShapes("attention", bias.shape(), scores.shape()) == scores.shape(),
                 "[attention] a mask of shape {} does not suit scores of shape {}", bias.shape(),
                 scores.shape());
    if (bias.dtype() == DType::kBool) bias = Where(bias, 0, -INFINITY);
  }
  if (!options.causal) return bias;
  const Tensor future =
      Triu(Full({scores.size(-2), scores.size(-1)}, -INFINITY, DType::kFloat32, scores.device()), 1);
  return bias.defined() ? bias + future : future;
}

}  // namespace

Tensor ScaledDotProductAttention(const Tensor& q, const Tensor& k, const Tensor& v,
                                 const AttentionOptions& options) {
  INFINI_CHECK(
      std::min({q.rank(), k.rank(), v.rank()}) >= 2 && q.size(-1) == k.size(-1) && k.size(-2) == v.size(-2),
      "[attention] queries {}, keys {} and values {} do not match", q.shape(), k.shape(), v.shape());
  const Tensor scores = Matmul(q * options.scale.value_or(1 / std::sqrt(q.size(-1))), Transpose(k));
  const auto attend = [&](const Tensor& logits) {
    return Matmul(Dropout(Softmax(logits), options.dropout), v);
  };
  const Tensor wide_bias = ScoreBias(scores, options);
  if (!wide_bias.defined()) return attend(scores);

  // The softmax of a row with nothing to see would be NaN, so such a row looks at all, and is then zeroed.
  const Tensor bias = To(wide_bias, scores.dtype());
  const Tensor sees = Any(bias != -INFINITY, -1, true);
  return Where(sees, attend(scores + Where(sees, bias, 0)), 0);
}

}  // namespace infini_train
