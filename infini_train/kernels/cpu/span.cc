#include "infini_train/kernels/cpu/span.h"

#include <algorithm>

#include "infini_train/kernels/cpu/wide.h"

namespace infini_train::kernels::cpu {
namespace {

template <typename To, typename From>
void ConvertRun(To* to, int64_t to_stride, const From* from, int64_t from_stride, int64_t count) {
  if (to_stride == 1 && from_stride == 1) {
    const auto convert = [=] {
      for (int64_t i = 0; i < count; ++i) to[i] = Convert<To>(from[i]);
    };
    // Only rounding has enough arithmetic to gain from wider vectors.
    if constexpr (std::is_same_v<From, float> && IsHalf(DTypeOf<To>())) return Widely(convert);
    convert();
  } else if (to_stride == 1 && from_stride == 0) {
    std::fill_n(to, count, Convert<To>(*from));
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = Convert<To>(from[i * from_stride]);
  }
}

}  // namespace

template <typename T>
const T* Load(Operand from, int64_t count, T* buffer, int64_t stride) {
  if (!from) return std::fill_n(buffer, count, 0) - count;
  if (from.dtype == DTypeOf<T>() && stride == 1) return static_cast<const T*>(from.data);
  DispatchDType(AllTypes{}, from.dtype, "load", [&]<typename From>() {
    ConvertRun(buffer, 1, static_cast<const From*>(from.data), stride, count);
  });
  return buffer;
}

template <typename T>
void Store(Operand to, int64_t count, const T* values, int64_t stride) {
  if (!to || (to.data == values && stride == 1 && to.dtype == DTypeOf<T>())) return;
  DispatchDType(AllTypes{}, to.dtype, "store",
                [&]<typename To>() { ConvertRun(static_cast<To*>(to.data), stride, values, 1, count); });
}

template const float* Load(Operand, int64_t, float*, int64_t);
template const double* Load(Operand, int64_t, double*, int64_t);
template const int64_t* Load(Operand, int64_t, int64_t*, int64_t);
template void Store(Operand, int64_t, const float*, int64_t);
template void Store(Operand, int64_t, const double*, int64_t);
template void Store(Operand, int64_t, const int64_t*, int64_t);

}  // namespace infini_train::kernels::cpu
