#include "infini_train/nn/image_layers.h"

#include <cmath>

namespace infini_train::nn {

Conv2d::Conv2d(int64_t inputs, int64_t outputs, Size2d window, const Conv2dOptions& options, bool bias)
    : options_(options) {
  INFINI_CHECK(options.groups > 0 && inputs % options.groups == 0 && outputs % options.groups == 0,
               "[conv2d] {} inputs and {} outputs do not divide into {} groups", inputs, outputs,
               options.groups);
  const Shape shape = {outputs, inputs / options.groups, window.height, window.width};
  weight_ = AddParameter("weight", shape, {.stddev = 1 / std::sqrt(3.0 * shape.Without(0).numel())});
  if (bias) bias_ = AddParameter("bias", {outputs}, {});
}

}  // namespace infini_train::nn
