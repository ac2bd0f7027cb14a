#pragma once

#include <algorithm>
#include <array>

#include "infini_train/kernels/general.h"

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

}  // namespace infini_train::kernels
