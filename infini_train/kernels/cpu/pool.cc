#include <vector>

#include "infini_train/kernels/cpu/general.h"
#include "infini_train/kernels/cpu/parallel.h"
#include "infini_train/kernels/pooler.h"
#include "infini_train/kernels/raw.h"

namespace infini_train::kernels::cpu {
namespace {

template <typename T, int kWidth, bool kMax>
bool TryPool(const PoolArgs& args) {
  const Pooler<T, kWidth, kMax> pooler(args);
  if (!pooler.Fits()) return false;
  const int height = args.to.size(1);
  const int width = args.to.size(2);
  std::vector<PoolAxis::Range> spanning(args.backward ? width : 0);
  for (int x = 0; x < std::ssize(spanning); ++x) spanning[x] = pooler.columns.Spanning(x);

  const auto walk = [&, pooler, backward = args.backward](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      const int64_t image = line / height;
      const int y = line % height;
      const PoolAxis::Range ys = backward ? pooler.rows.Spanning(y) : PoolAxis::Range();
      for (int x = 0; x < width; ++x) {
        for (int64_t channel = 0; channel < pooler.channels; channel += kWidth) {
          backward ? pooler.Backward(image, y, x, channel, ys, spanning[x])
                   : pooler.Forward(image, y, x, channel);
        }
      }
    }
  };
  ParallelFor(args.to.size(0) * height, ChunkOf(2 * width * pooler.channels), walk);
  return true;
}

template <bool kMax>
void PoolAs(const PoolArgs& args) {
  if (IsHalf(args.to.dtype())) {
    const Tensor to = Tensor::Empty(args.to.shape());
    PoolAs<kMax>({to, raw::Cast(args.from, to.dtype()), args.choices, args.plan, args.backward});
    raw::Copy(args.to, to);
  } else if (args.to.dtype() == DType::kFloat64) {
    TryPool<double, 1, kMax>(args);
  } else if (!TryPool<float, 16, kMax>(args) && !TryPool<float, 4, kMax>(args)) {
    TryPool<float, 1, kMax>(args);
  }
}

void Pool(const PoolArgs& args) { args.plan.max ? PoolAs<true>(args) : PoolAs<false>(args); }

}  // namespace

void RegisterPool() { pool.Register(DeviceType::kCpu, Pool); }

}  // namespace infini_train::kernels::cpu
