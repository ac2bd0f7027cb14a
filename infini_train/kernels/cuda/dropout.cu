#include "infini_train/kernels/cuda/general.h"
#include "infini_train/kernels/cuda/items.cuh"
#include "infini_train/kernels/cuda/pack.cuh"
#include "infini_train/kernels/general.h"

namespace infini_train::kernels::cuda {
namespace {

template <int kWidth>
struct DropPack {
  __device__ void operator()(int64_t item) const {
    const int64_t first = item * kWidth;
    const Fetch<kWidth> fetched(in, first);
    const RandomKey key(*seed);
    Pack<kWidth> values = fetched.values(in.dtype);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      const auto [even, odd] = rule.Factors<float>(key, first / 2 + i / 2);
      values[i] *= (first + i) % 2 == 0 ? even : odd;
    }
    Store(out, first, values);
  }
  Operand out, in;
  const int64_t* seed;
  DropoutRule rule;
};

void Dropout(const Tensor& out, const Tensor& in, const Tensor& seed, DropoutRule rule) {
  CheckFloat32(in.dtype(), "dropout");
  const auto [to, from] = OperandsOf<2>({out, in}, 1);
  if (AllowVectors(in.numel(), {to, from})) {
    ForEachItem(in.device(), in.numel() / kVector, DropPack<kVector>{to, from, seed.data<int64_t>(), rule});
  } else {
    ForEachItem(in.device(), in.numel(), DropPack<1>{to, from, seed.data<int64_t>(), rule});
  }
}

}  // namespace

void RegisterDropout() { dropout.Register(DeviceType::kCuda, Dropout); }

}  // namespace infini_train::kernels::cuda
