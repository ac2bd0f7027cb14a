#include <algorithm>
#include <vector>

#include "infini_train/kernels/cpu/general.h"
#include "infini_train/kernels/cpu/parallel.h"
#include "infini_train/kernels/general.h"

namespace infini_train::kernels::cpu {
namespace {

// An entry holds a value's key above its index, so that one comparison orders by both.
template <typename T, typename Entry>
void ArgsortAs(const Tensor& order, const Tensor& in, bool descending) {
  constexpr int kIndexBits = 4 * sizeof(Entry);
  const int64_t count = in.size(1);
  const int64_t kept = order.size(1);
  const T* values = in.data<T>();
  auto* places = order.mutable_data<int64_t>();
  ParallelFor(in.size(0), ChunkOf(8 * count), [=](int64_t begin, int64_t end) {
    std::vector<Entry> entries(count);
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t i = 0; i < count; ++i)
        entries[i] = Entry{SortKey(values[row * count + i], descending)} << kIndexBits | i;
      const auto middle = entries.begin() + kept;
      if (kept * 64 <= count) {
        std::partial_sort(entries.begin(), middle, entries.end());
      } else {
        std::nth_element(entries.begin(), middle, entries.end());
        std::sort(entries.begin(), middle);
      }
      for (int64_t i = 0; i < kept; ++i) places[row * kept + i] = entries[i] << kIndexBits >> kIndexBits;
    }
  });
}

void Argsort(const Tensor& order, const Tensor& in, bool descending) {
  DispatchDType(TypeList<float, double, int64_t>(), in.dtype(), "sort", [&]<typename T>() {
    ArgsortAs<T, std::conditional_t<sizeof(T) == 4, uint64_t, __uint128_t>>(order, in, descending);
  });
}

}  // namespace

void RegisterSort() { argsort.Register(DeviceType::kCpu, Argsort); }

}  // namespace infini_train::kernels::cpu
