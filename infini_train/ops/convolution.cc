#include "infini_train/ops/convolution.h"

#include "infini_train/kernels/windows.h"
#include "infini_train/ops/pointwise.h"
#include "infini_train/ops/shape.h"

namespace infini_train {
namespace {

using pointwise::ChannelsToBack;
using pointwise::ChannelsToFront;

// The kernel's arguments but for the tensors, and the shape of its output.
std::pair<kernels::ConvolutionArgs, Shape> PlanConvolution(const Tensor& x, const Tensor& weight,
                                                           const Tensor& bias, const Conv2dOptions& options) {
  CheckSameDevice("conv2d", {x, weight, bias});
  const auto both = [](Size2d size) { return std::array{size.height, size.width}; };
  const kernels::ConvolutionArgs args{.stride = both(options.stride),
                                      .padding = both(options.padding),
                                      .dilation = both(options.dilation),
                                      .groups = options.groups};
  INFINI_CHECK(x.rank() == 4 && weight.rank() == 4 && weight.numel() > 0 && args.groups > 0 &&
                   x.size(1) == weight.size(1) * args.groups && weight.size(0) % args.groups == 0,
               "[conv2d] an input of shape {} does not match a weight of shape {} in {} group(s)", x.shape(),
               weight.shape(), args.groups);
  INFINI_CHECK(!bias.defined() || bias.shape() == Shape{weight.size(0)},
               "[conv2d] a bias of shape {} does not match a weight of shape {}", bias.shape(),
               weight.shape());
  Shape out = {x.size(0), 0, 0, weight.size(0)};
  for (int i : {0, 1}) {
    INFINI_CHECK(args.stride[i] > 0 && args.dilation[i] > 0 && args.padding[i] >= 0,
                 "[conv2d] the stride and dilation must be positive, and the padding not negative");
    const int64_t room =
        x.size(2 + i) + 2 * args.padding[i] - (weight.size(2 + i) - 1) * args.dilation[i] - 1;
    INFINI_CHECK(room >= 0 && x.size(2 + i) > 0,
                 "[conv2d] an input of shape {} is too small for a weight of shape {}", x.shape(),
                 weight.shape());
    out[1 + i] = room / args.stride[i] + 1;
  }
  return {args, out};
}

Tensor KernelImage(const Tensor& x, DType dtype) {
  return raw::Contiguous(raw::Cast(ChannelsToBack(x), dtype));
}

}  // namespace

Tensor Conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const Conv2dOptions& options) {
  if (x.rank() == 3) return Squeeze(Conv2d(Unsqueeze(x, 0), weight, bias, options), 0);
  const auto [geometry, shape] = PlanConvolution(x, weight, bias, options);
  const DType dtype = autograd::ComputeDType(x.dtype());
  INFINI_CHECK(IsFloating(dtype) && dtype == autograd::ComputeDType(weight.dtype()),
               "[conv2d] cannot multiply {} by {}; convert one or use Autocast", x.dtype(), weight.dtype());
  kernels::ConvolutionArgs args = geometry;
  args.out = Tensor::Empty(shape, dtype, x.device());
  args.in = KernelImage(x, dtype);
  args.weight = KernelImage(weight, dtype);
  if (bias.defined()) args.bias = raw::Contiguous(raw::Cast(bias, dtype));
  if (x.numel() > 0) kernels::convolution(x.device(), args);

  Tensor out = ChannelsToFront(args.out);
  using autograd::Saved;
  autograd::Record(
      "conv2d", {x, weight, bias}, {out},
      [plan = geometry, in = Saved(args.in), weight = Saved(args.weight)](autograd::Gradients& grads) {
        kernels::ConvolutionArgs args = plan;
        args.out = KernelImage(grads.output(), in->dtype());
        args.in = *in;
        args.weight = *weight;
        const auto room_for = [&](int input, const Shape& shape) {
          Tensor grad = grads.Needs(input) ? in->NewEmpty(shape) : Tensor();
          if (grad.defined() && in->numel() == 0) raw::Fill(grad, 0);
          return grad;
        };
        const kernels::ConvolutionGrads results = {room_for(0, in->shape()), room_for(1, weight->shape()),
                                                   room_for(2, {weight->size(0)})};
        if (in->numel() > 0) kernels::convolution_backward(in->device(), results, args);
        if (grads.Needs(0)) grads.Add(0, ChannelsToFront(results.in));
        if (grads.Needs(1)) grads.Add(1, ChannelsToFront(results.weight));
        grads.Add(2, results.bias);
      });
  return out;
}

}  // namespace infini_train
