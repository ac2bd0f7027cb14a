#pragma once

#include <cstdint>

#include "infini_train/core/tensor.h"

namespace infini_train {

// One number for both the height and the width, or one each.
struct Size2d {
  Size2d(int64_t both) : height(both), width(both) {}  // NOLINT(google-explicit-constructor)
  Size2d(int64_t height, int64_t width) : height(height), width(width) {}

  int64_t height, width;
};

struct Conv2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
  int64_t groups = 1;
};

// For x (batch, in, height, width), weight (out, in / groups, height, width) and an optional bias (out).
// Under Autocast it runs in its dtype. The result is not contiguous: its channels are innermost in memory.
Tensor Conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const Conv2dOptions& options = {});

}  // namespace infini_train
