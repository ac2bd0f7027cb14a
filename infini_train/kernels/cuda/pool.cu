#include "infini_train/kernels/cuda/general.h"
#include "infini_train/kernels/cuda/items.cuh"
#include "infini_train/kernels/pooler.h"

namespace infini_train::kernels::cuda {
namespace {

template <typename S, int kWidth, bool kMax>
struct PoolPack {
  __device__ void operator()(int64_t item) const {
    const int64_t packs = pooler.channels / kWidth;
    const int64_t channel = item % packs * kWidth;
    const int64_t image = item / packs / pixels;
    const int pixel = item / packs - image * pixels;
    const int y = pixel / width;
    const int x = pixel % width;
    if (backward) {
      pooler.Backward(image, y, x, channel, pooler.rows.Spanning(y), pooler.columns.Spanning(x));
    } else {
      pooler.Forward(image, y, x, channel);
    }
  }
  Pooler<S, kWidth, kMax> pooler;
  int pixels, width;
  bool backward;
};

template <typename S, int kWidth, bool kMax>
bool TryPool(const PoolArgs& args) {
  const Pooler<S, kWidth, kMax> pooler(args);
  if (!pooler.Fits()) return false;
  const int width = args.to.size(2);
  const int pixels = args.to.size(1) * width;
  ForEachItem(args.to.device(), args.to.numel() / kWidth,
              PoolPack<S, kWidth, kMax>{pooler, pixels, width, args.backward});
  return true;
}

void Pool(const PoolArgs& args) {
  DispatchDType(TypeList<float, BFloat16, Float16>(), args.to.dtype(), "pool", [&]<typename S>() {
    if (args.plan.max && !TryPool<S, 4, true>(args)) TryPool<S, 1, true>(args);
    if (!args.plan.max && !TryPool<S, 4, false>(args)) TryPool<S, 1, false>(args);
  });
}

}  // namespace

void RegisterPool() { pool.Register(DeviceType::kCuda, Pool); }

}  // namespace infini_train::kernels::cuda
