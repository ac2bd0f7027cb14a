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
    // Claims the results' cache lines all at once. Among a pixel's other stores, each would be waited for
    // alone.
    const int64_t per_line = width * pooler.channels;
    std::fill(pooler.to + begin * per_line, pooler.to + end * per_line, 0);
    if (kMax && !backward) std::fill(pooler.choices + begin * per_line, pooler.choices + end * per_line, 0);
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

constexpr int kPoolLanes = 16;

// Images of one channel, (count, height, width, 1), as fewer that have a channel for each of a vector's
// lanes.
Tensor AsChannels(const Tensor& images) {
  const int64_t height = images.size(1), width = images.size(2);
  return images.Alias({images.size(0) / kPoolLanes, height, width, kPoolLanes},
                      {kPoolLanes * height * width, width, 1, height * width}, images.offset());
}

template <bool kMax>
void PoolAs(const PoolArgs& args) {
  const bool regroups = args.to.size(3) == 1 && args.to.size(0) % kPoolLanes == 0;
  if (regroups || IsHalf(args.to.dtype())) {
    const auto view = [&](const Tensor& x) { return regroups ? AsChannels(x) : x; };
    const Tensor to = Tensor::Empty(view(args.to).shape(), Widen(args.to.dtype()));
    const Tensor from = raw::Contiguous(raw::Cast(view(args.from), to.dtype()));
    PoolAs<kMax>({to, from, args.choices, args.plan, args.backward});
    raw::Copy(view(args.to), to);
  } else if (args.to.dtype() == DType::kFloat64) {
    TryPool<double, 1, kMax>(args);
  } else if (!TryPool<float, kPoolLanes, kMax>(args) && !TryPool<float, 4, kMax>(args)) {
    TryPool<float, 1, kMax>(args);
  }
}

void Pool(const PoolArgs& args) { args.plan.max ? PoolAs<true>(args) : PoolAs<false>(args); }

}  // namespace

void RegisterPool() { pool.Register(DeviceType::kCpu, Pool); }

}  // namespace infini_train::kernels::cpu
