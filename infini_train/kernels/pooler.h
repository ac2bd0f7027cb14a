#pragma once

#include <limits>

#include "infini_train/kernels/windows.h"

// Before a short loop whose steps are independent.
#ifdef __CUDACC__
#define INFINI_LANES _Pragma("unroll")
#else
#define INFINI_LANES _Pragma("omp simd")
#endif

namespace infini_train::kernels {

// The pool kernel's work on `kWidth` channels of one pixel of `to`, for every back end. S is the stored type.
template <typename S, int kWidth, bool kMax>
struct Pooler : PoolPlan {
  using T = std::conditional_t<std::is_same_v<S, double>, double, float>;

  explicit Pooler(const PoolArgs& args)
      : PoolPlan(args.plan),
        to(args.to.mutable_data<S>()),
        from(args.from.data<S>()),
        channels(args.to.size(3)) {
    // Backward only reads them.
    if (kMax)
      choices = args.backward ? const_cast<int*>(args.choices.data<int>()) : args.choices.mutable_data<int>();
  }

  INFINI_HOST_DEVICE void Forward(int64_t image, int row, int column, int64_t channel) const {
    const PoolAxis::Range ys = rows.Window(row);
    const PoolAxis::Range xs = columns.Window(column);
    T values[kWidth];
    int chosen[kWidth];
    INFINI_LANES
    for (int i = 0; i < kWidth; ++i) {
      values[i] = kMax ? -std::numeric_limits<T>::infinity() : 0;
      chosen[i] = ys.begin * columns.inputs + xs.begin;
    }
    for (int y = ys.begin; y < ys.end; y += rows.dilation) {
      for (int x = xs.begin; x < xs.end; x += columns.dilation) {
        const S* pixel = Aligned(from + InputAt(image, y, x) + channel);
        const int here = y * columns.inputs + x;
        INFINI_LANES
        for (int i = 0; i < kWidth; ++i) {
          const auto value = Convert<T>(pixel[i]);
          // As arithmetic, not as a branch, which real images would make unpredictable.
          const int wins = -static_cast<int>(value > values[i]) | -static_cast<int>(math::IsNan(value));
          chosen[i] ^= (chosen[i] ^ here) & wins;
          values[i] = !kMax ? values[i] + value : wins != 0 ? value : values[i];
        }
      }
    }
    const int64_t at = OutputAt(image, row, column) + channel;
    if constexpr (kMax) {
      Write(choices + at, chosen, 1);
      Write(to + at, values, T{1});
    } else {
      Write(to + at, values, T{1} / Area(row, column));
    }
  }

  INFINI_HOST_DEVICE void Backward(int64_t image, int row, int column, int64_t channel, PoolAxis::Range ys,
                                   PoolAxis::Range xs) const {
    const int here = row * columns.inputs + column;
    T sums[kWidth];
    INFINI_LANES
    for (int i = 0; i < kWidth; ++i) sums[i] = 0;
    for (int y = ys.begin; y < ys.end; ++y) {
      for (int x = xs.begin; x < xs.end; ++x) {
        const int64_t at = OutputAt(image, y, x) + channel;
        const S* grad = Aligned(from + at);
        const int* chosen = kMax ? Aligned(choices + at) : nullptr;
        const T share = kMax ? 1 : T{1} / Area(y, x);
        INFINI_LANES
        for (int i = 0; i < kWidth; ++i) {
          const T value = Convert<T>(grad[i]) * share;
          sums[i] += !kMax || chosen[i] == here ? value : 0;
        }
      }
    }
    Write(to + InputAt(image, row, column) + channel, sums, T{1});
  }

  // Whether the tensors can be moved `kWidth` channels at a time.
  bool Fits() const {
    return channels % kWidth == 0 && reinterpret_cast<uintptr_t>(from) % (kWidth * sizeof(S)) == 0;
  }

  S* to;
  const S* from;
  int* choices = nullptr;
  int64_t channels;

 private:
  // Lets a GPU move all the channels in one access.
  template <typename E>
  INFINI_HOST_DEVICE static E* Aligned(E* data) {
    return static_cast<E*>(__builtin_assume_aligned(data, kWidth * sizeof(E)));
  }
  template <typename E, typename Value>
  INFINI_HOST_DEVICE static void Write(E* data, const Value* values, Value scale) {
    data = Aligned(data);
    INFINI_LANES
    for (int i = 0; i < kWidth; ++i) data[i] = Convert<E>(values[i] * scale);
  }

  INFINI_HOST_DEVICE int64_t InputAt(int64_t image, int y, int x) const {
    return ((image * rows.inputs + y) * columns.inputs + x) * channels;
  }
  INFINI_HOST_DEVICE int64_t OutputAt(int64_t image, int y, int x) const {
    return ((image * rows.outputs + y) * columns.outputs + x) * channels;
  }
  INFINI_HOST_DEVICE int Area(int y, int x) const {
    const auto [top, bottom] = count_padding ? rows.PaddedWindow(y) : rows.Window(y);
    const auto [left, right] = count_padding ? columns.PaddedWindow(x) : columns.Window(x);
    return (bottom - top) * (right - left);
  }
};

}  // namespace infini_train::kernels
