#include "infini_train/kernels/cpu/general.h"
#include "infini_train/kernels/cpu/parallel.h"
#include "infini_train/kernels/cpu/span.h"
#include "infini_train/kernels/general.h"

namespace infini_train::kernels::cpu {
namespace {

void Dropout(const Tensor& out, const Tensor& in, const Tensor& seeds, DropoutRule rule) {
  constexpr int64_t kRun = 512;
  const auto* seed = seeds.data<int64_t>();
  const int64_t length = in.numel() / seeds.numel();
  const int64_t runs = CeilDiv(length, kRun);
  const Operand from = Operand::Input(in);
  const Operand to = Operand::Output(out);
  DispatchWide(in.dtype(), "dropout", [&]<typename T>() {
    ParallelFor(seeds.numel() * runs, ChunkOf(2 * kRun), [=](int64_t begin, int64_t end) {
      T buffer[kRun];
      std::array<T, 2> factors[kRun / 2];
      for (int64_t run = begin; run < end; ++run) {
        const RandomKey key(seed[run / runs]);
        const int64_t first = run % runs * kRun;
        const int64_t start = run / runs * length + first;
        const int64_t count = std::min(kRun, length - first);
        for (int64_t i = 0; 2 * i < count; ++i) factors[i] = rule.Factors<T>(key, first / 2 + i);
        const T* x = Load(from + start, count, buffer);
        const T* factor = reinterpret_cast<const T*>(factors);
        T* y = StoreTarget(to + start, buffer);
        for (int64_t i = 0; i < count; ++i) y[i] = x[i] * factor[i];
        Store(to + start, count, y);
      }
    });
  });
}

}  // namespace

void RegisterDropout() { dropout.Register(DeviceType::kCpu, Dropout); }

}  // namespace infini_train::kernels::cpu
