#include "infini_train/kernels/cuda/general.h"
#include "infini_train/kernels/cuda/items.cuh"
#include "infini_train/kernels/cuda/pack.cuh"
#include "infini_train/kernels/general.h"

namespace infini_train::kernels::cuda {
namespace {

template <int kWidth>
struct DropPack {
  __device__ void operator()(int64_t item) const {
    const int64_t start = item * kWidth;
    const Fetch<kWidth> fetched(in, start);
    const int64_t part = start < length ? 0 : start / length;
    const int64_t first = start - part * length;
    const RandomKey key(seeds[part]);
    Pack<kWidth> values = fetched.values(in.dtype);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      const auto [even, odd] = rule.Factors<float>(key, first / 2 + i / 2);
      values[i] *= (first + i) % 2 == 0 ? even : odd;
    }
    Store(out, start, values);
  }
  Operand out, in;
  const int64_t* seeds;
  int64_t length;
  DropoutRule rule;
};

void Dropout(const Tensor& out, const Tensor& in, const Tensor& seeds, DropoutRule rule) {
  CheckFloat32(in.dtype(), "dropout");
  const auto [to, from] = OperandsOf<2>({out, in}, 1);
  const int64_t length = in.numel() / seeds.numel();
  if (AllowVectors(length, {to, from})) {
    ForEachItem(in.device(), in.numel() / kVector,
                DropPack<kVector>{to, from, seeds.data<int64_t>(), length, rule});
  } else {
    ForEachItem(in.device(), in.numel(), DropPack<1>{to, from, seeds.data<int64_t>(), length, rule});
  }
}

}  // namespace

void RegisterDropout() { dropout.Register(DeviceType::kCuda, Dropout); }

}  // namespace infini_train::kernels::cuda
