#include "infini_train/ops/dropout.h"

#include "infini_train/autograd/graph.h"
#include "infini_train/kernels/general.h"
#include "infini_train/kernels/raw.h"

namespace infini_train {

Tensor Dropout(const Tensor& x, double probability, bool training) {
  INFINI_CHECK(probability >= 0 && probability <= 1, "[dropout] {} is not a probability", probability);
  INFINI_CHECK(IsFloating(x.dtype()), "[dropout] needs a floating tensor, not {}", x.dtype());
  if (!training || probability == 0) return x;
  const kernels::DropoutRule rule{.threshold = static_cast<uint32_t>(probability * UINT32_MAX),
                                  .scale = probability < 1 ? 1 / (1 - probability) : 0};
  const auto drop = [rule, seeds = autograd::DrawSeed(x.device())](const Tensor& in) {
    Tensor out = in.NewEmpty(in.shape());
    if (in.numel() > 0) kernels::dropout(in.device(), out, raw::Contiguous(in), seeds, rule);
    return out;
  };
  Tensor out = drop(x);
  autograd::Record("dropout", {x}, {out},
                   [drop](autograd::Gradients& grads) { grads.Add(0, drop(grads.output())); });
  return out;
}

}  // namespace infini_train
