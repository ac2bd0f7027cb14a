#include "infini_train/kernels/cuda/attention.h"

#include "infini_train/kernels/cuda/runtime.h"

namespace infini_train::kernels::cuda {
namespace {

bool SuitsFlash(const Tensor& x) {
  return IsHalf(x.dtype()) && x.size(3) <= 128 && x.size(1) < (1 << 30) && x.stride(1) < (1 << 24) &&
         (x.size(3) | x.offset() | x.stride(0) | x.stride(1) | x.stride(2)) % 8 == 0;
}

bool SuitsFlash(const Qkv& qkv) { return SuitsFlash(qkv.q) && SuitsFlash(qkv.k) && SuitsFlash(qkv.v); }

void Attention(const AttentionArgs& args) {
  INFINI_CHECK(args.out.dtype() != DType::kFloat64, "[attention] does not support float64 on this device");
  (SuitsFlash(args.in) ? FlashAttention : TiledAttention)(args);
}

// The tiled pass works from the inputs alone, so it can follow either forward pass.
void AttentionBackward(const Qkv& grad, const Tensor& out_grad, const AttentionArgs& args) {
  const bool flash = SuitsFlash(args.in) && SuitsFlash(grad) && SuitsFlash(out_grad);
  (flash ? FlashAttentionBackward : TiledAttentionBackward)(grad, out_grad, args);
}

}  // namespace

void RegisterAttention() {
  attention.Register(DeviceType::kCuda, Attention);
  attention_backward.Register(DeviceType::kCuda, AttentionBackward);
  rope.Register(DeviceType::kCuda, Rope);
}

}  // namespace infini_train::kernels::cuda
