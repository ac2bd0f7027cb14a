#include "infini_train/ops/pooling.h"

#include "infini_train/kernels/windows.h"
#include "infini_train/ops/pointwise.h"

namespace infini_train {
namespace {

// Pixels are counted in 32 bits, with room to spare for the windows' arithmetic.
constexpr int64_t kMostPixels = 1 << 29;

void CheckImages(std::string_view op, const Tensor& x) {
  INFINI_CHECK(IsFloating(x.dtype()) && (x.rank() == 3 || x.rank() == 4) && x.size(-2) * x.size(-1) > 0 &&
                   x.size(-2) * x.size(-1) <= kMostPixels,
               "[{}] a {} tensor of shape {} does not hold floating images of 1 to 2^29 pixels", op,
               x.dtype(), x.shape());
}

Tensor PoolImages(std::string_view op, const Tensor& x, const kernels::PoolPlan& plan) {
  // See Note [Channels last]. In any other layout, each channel is an image of its own.
  const bool channels_last = pointwise::IsChannelsLast(x);
  const auto run = [=](const Tensor& from, const Shape& to_shape, Tensor& choices, bool backward) {
    const auto kernel_shape = [&](const Shape& s) {
      return channels_last ? Shape{s[0], s[2], s[3], s[1]}
                           : Shape{s.Without(-1).Without(-1).numel(), s[-2], s[-1], 1};
    };
    const Tensor to = from.NewEmpty(kernel_shape(to_shape));
    if (plan.max && !backward) choices = Tensor::Empty(to.shape(), DType::kInt32, to.device());
    const Tensor images = raw::Contiguous(channels_last ? pointwise::ChannelsToBack(from) : from);
    if (to.numel() > 0)
      kernels::pool(to.device(),
                    {to, raw::Reshape(images, kernel_shape(from.shape())), choices, plan, backward});
    return channels_last ? pointwise::ChannelsToFront(to) : raw::Reshape(to, to_shape);
  };
  Tensor choices;
  Tensor out = run(x, x.shape().With(-2, plan.rows.outputs).With(-1, plan.columns.outputs), choices, false);
  autograd::Record(op, {x}, {out}, [run, choices, shape = x.shape()](autograd::Gradients& grads) mutable {
    grads.Add(0, run(grads.output(), shape, choices, true));
  });
  return out;
}

Tensor PoolWindows(std::string_view op, const Tensor& x, Size2d window, const Pool2dOptions& options,
                   bool max) {
  CheckImages(op, x);
  const auto axis = [&](int dim, int64_t Size2d::* side) {
    const int64_t size = window.*side;
    const int64_t stride = options.stride.value_or(window).*side;
    const int64_t padding = options.padding.*side;
    const int64_t dilation = options.dilation.*side;
    INFINI_CHECK(std::min({size, stride, dilation}) > 0 && std::max({size, stride, dilation}) <= kMostPixels,
                 "[{}] the window, stride and dilation must be from 1 to 2^29", op);
    INFINI_CHECK(padding >= 0 && padding <= size / 2, "[{}] the padding must be from 0 to half the window",
                 op);
    INFINI_CHECK(max || dilation == 1, "[{}] has no dilation", op);
    const int64_t room =
        x.size(dim) + 2 * padding - (size - 1) * dilation - 1 + (options.ceil_mode ? stride - 1 : 0);
    INFINI_CHECK(room >= 0, "[{}] an input of shape {} is too small for the window", op, x.shape());
    // No window starts past the input.
    const int64_t outputs = std::min(room / stride + 1, CeilDiv(x.size(dim) + padding, stride));
    const auto small = [](int64_t value) { return static_cast<int>(value); };
    return kernels::PoolAxis{small(x.size(dim)), small(outputs), small(size),
                             small(stride),      small(padding), small(dilation)};
  };
  return PoolImages(op, x,
                    {axis(-2, &Size2d::height), axis(-1, &Size2d::width), max, options.count_include_pad});
}

}  // namespace

Tensor MaxPool2d(const Tensor& x, Size2d window, const Pool2dOptions& options) {
  return PoolWindows("max_pool2d", x, window, options, true);
}

Tensor AvgPool2d(const Tensor& x, Size2d window, const Pool2dOptions& options) {
  return PoolWindows("avg_pool2d", x, window, options, false);
}

Tensor AdaptiveAvgPool2d(const Tensor& x, Size2d output) {
  constexpr std::string_view kOp = "adaptive_avg_pool2d";
  CheckImages(kOp, x);
  INFINI_CHECK(output.height > 0 && output.width > 0 && output.height <= kMostPixels / output.width,
               "[{}] cannot make images of {} by {}", kOp, output.height, output.width);
  const auto axis = [&](int dim, int64_t outputs) {
    return kernels::PoolAxis{static_cast<int>(x.size(dim)), static_cast<int>(outputs)};
  };
  return PoolImages(kOp, x, {axis(-2, output.height), axis(-1, output.width), false, false});
}

}  // namespace infini_train
