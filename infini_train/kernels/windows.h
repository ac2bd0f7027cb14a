#pragma once

#include <algorithm>
#include <array>
#include <limits>

#include "infini_train/kernels/general.h"

// Before a short loop whose steps are independent.
#ifdef __CUDACC__
#define INFINI_LANES _Pragma("unroll")
#else
#define INFINI_LANES _Pragma("omp simd")
#endif

// Kernels that slide a window over images. The rules of kernels.h hold, and images are (batch, height, width,
// channels).
namespace infini_train::kernels {

struct ConvolutionArgs {
  Tensor out;  // Or, for backward, its gradient. All four have one floating dtype.
  Tensor in;
  Tensor weight;  // (out channels, height, width, in channels / groups)
  Tensor bias;    // Optional, and not needed for backward
  std::array<int64_t, 2> stride, padding, dilation;
  int64_t groups;

  Work Products(int count) const { return {.flops = 2.0 * count * out.numel() * weight.stride(0)}; }
};
inline constinit Kernel<void(const ConvolutionArgs&)> convolution{
    "convolution", [](const ConvolutionArgs& args) { return args.Products(1); }};

// Each is optional.
struct ConvolutionGrads {
  Tensor in, weight, bias;
};
inline constinit Kernel<void(const ConvolutionGrads&, const ConvolutionArgs&)> convolution_backward{
    "convolution_backward", [](const ConvolutionGrads& grads, const ConvolutionArgs& args) {
      return args.Products(grads.in.defined() + grads.weight.defined());
    }};

// How pooling windows lie along the height or the width. With no `size`, they divide the input evenly.
struct PoolAxis {
  int inputs, outputs;
  int size = 0, stride = 0, padding = 0, dilation = 1;

  struct Range {
    int begin, end;
  };

  // The inputs that an output pools, padding included.
  INFINI_HOST_DEVICE Range PaddedWindow(int output) const {
    if (size == 0) return Share(output, inputs, outputs);
    const int begin = output * stride - padding;
    return {begin, std::min(begin + (size - 1) * dilation + 1, inputs + padding)};
  }
  INFINI_HOST_DEVICE Range Window(int output) const {
    auto [begin, end] = PaddedWindow(output);
    while (begin < 0) begin += dilation;
    return {begin, std::min(end, inputs)};
  }
  // The outputs whose windows span an input.
  INFINI_HOST_DEVICE Range Spanning(int input) const {
    if (size == 0) return Share(input, outputs, inputs);
    const int lowest = input + padding - (size - 1) * dilation;
    return {lowest <= 0 ? 0 : (lowest + stride - 1) / stride,
            std::min((input + padding) / stride + 1, outputs)};
  }

 private:
  INFINI_HOST_DEVICE static Range Share(int64_t part, int64_t whole, int64_t parts) {
    return {static_cast<int>(part * whole / parts), static_cast<int>(CeilDiv((part + 1) * whole, parts))};
  }
};

struct PoolPlan {
  PoolAxis rows, columns;
  bool max;            // Or else the mean
  bool count_padding;  // In the mean
};

// Forward, `to` is the output and `from` the input; backward, they are the gradients of the input and output.
struct PoolArgs {
  Tensor to, from;
  Tensor choices;  // For a max: int32 like the output, with the pixel that each value came from
  PoolPlan plan;
  bool backward;
};
// oneDNN's and cuDNN's pooling are not used: oneDNN's maximum drops NaNs, and cuDNN's has no dilation.
inline constinit Kernel<void(const PoolArgs&)> pool{
    "pool", [](const PoolArgs& args) { return Traffic({args.to, args.from, args.choices}); }};

// The kernel's work on `kWidth` channels of one pixel of `to`, for every back end. S is the stored type.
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
