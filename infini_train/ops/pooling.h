#pragma once

#include <optional>

#include "infini_train/ops/convolution.h"

// Pooling over the last two dimensions of (batch, channels, height, width) or (channels, height, width).
namespace infini_train {

struct Pool2dOptions {
  std::optional<Size2d> stride;  // By default the window's size
  Size2d padding = 0;
  Size2d dilation = 1;  // Only for MaxPool2d
  // Whether a last window may hang over the edge.
  bool ceil_mode = false;
  bool count_include_pad = true;  // Only for AvgPool2d
};

Tensor MaxPool2d(const Tensor& x, Size2d window, const Pool2dOptions& options = {});
Tensor AvgPool2d(const Tensor& x, Size2d window, const Pool2dOptions& options = {});
Tensor AdaptiveAvgPool2d(const Tensor& x, Size2d output);

}  // namespace infini_train
