// On Hopper, the feed-forward networks' functors and low-rank updates run inside fused_product.cuh's kernel.
// Other functors, cards, dtypes and sizes take the steps one after the other.

#include "infini_train/kernels/cuda/fused_product.cuh"
#include "infini_train/kernels/cuda/products.h"

namespace infini_train::kernels::cuda {
namespace {

template <typename F, int kSums, bool kForward>
bool TryFused(const MappedProductArgs<F>& args) {
  using Float8 = std::conditional_t<kForward, Float8E4M3, Float8E5M2>;
  return FusedProduct<F, kSums, kForward, BFloat16>::TryRun(args) ||
         FusedProduct<F, kSums, kForward, Float8>::TryRun(args);
}

template <typename F, int kSums, bool... kForward>
void FusedOrInSteps(const MappedProductArgs<F>& args) {
  if (!(TryFused<F, kSums, kForward>(args) || ...)) MappedProductInSteps(args);
}

template <typename F, int kSums, bool... kForward>
void RegisterFused() {
  mapped_product<F>.Register(DeviceType::kCuda, FusedOrInSteps<F, kSums, kForward...>);
}

}  // namespace

void RegisterMappedProduct() {
  RegisterMappedProductsInSteps(DeviceType::kCuda);
  RegisterFused<Identity, 1, true, false>();
  RegisterFused<WithSlope<GeluTanh>, 1, true>();
  RegisterFused<Mul, 1, false>();
  RegisterFused<SwiGluKeepingInputs, 2, true>();
  RegisterFused<SwiGluBackward, 1, false>();
  product_cross_entropy.Register(DeviceType::kCuda, ProductCrossEntropy);
}

}  // namespace infini_train::kernels::cuda
