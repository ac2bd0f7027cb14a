#include "infini_train/kernels/work.h"

#include "infini_train/kernels/kernels.h"

namespace infini_train::kernels {

Work Traffic(std::span<const Tensor> tensors) {
  Work work;
  for (const Tensor& tensor : tensors) work.bytes += tensor.defined() ? tensor.bytes() : 0;
  return work;
}

Work CopyWork(const Tensor& out, const Tensor& in) { return Traffic({out, in}); }

Work SumWork(const SumArgs& args) { return Traffic({args.out.tensor, args.in}); }

Work MatmulWork(const MatmulArgs& args) {
  const Tensor& out = args.out.tensor;
  return {.flops = 2.0 * out.numel() * args.a.size(2),
          .detail = fmt::format("{}x{}x{}{}", out.size(0) * out.size(1), args.a.size(2), out.size(2),
                                IsFloat8(args.a.dtype()) ? " float8" : "")};
}

Work EmbeddingWork(const Tensor& out, const Tensor& /*table*/, const Tensor& ids) {
  return Traffic({out, out, ids});
}

Work EmbeddingBackwardWork(const Tensor& /*table_grad*/, const Tensor& grad, const Tensor& ids) {
  return Traffic({grad, ids});
}

Work NormWork(const NormArgs& args) {
  return Traffic({args.out, args.sum, args.normalized, args.x, args.branch});
}

Work NormBackwardWork(const NormBackwardArgs& args) {
  return Traffic({args.x_grad, args.branch_grad, args.out_grad, args.sum_grad, args.normalized});
}

// Two products over the causal half of the scores.
Work AttentionWork(const AttentionArgs& args) { return {.flops = 2.0 * args.out.numel() * args.out.size(1)}; }

Work AttentionBackwardWork(const Qkv& /*grad*/, const Tensor& /*out_grad*/, const AttentionArgs& args) {
  return {.flops = 2.5 * AttentionWork(args).flops};
}

Work CrossEntropyWork(const CrossEntropyArgs& args) {
  const Tensor& grad = args.float8_grad.defined() ? args.float8_grad : args.logits;
  return Traffic({args.logits, args.grad_scale != 0 ? grad : Tensor()});
}

}  // namespace infini_train::kernels
