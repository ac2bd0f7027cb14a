// Convolutions run in float32 or float64: on oneDNN if it can, and else as products of unfolded patches.

#include "infini_train/kernels/cpu/convolution.h"

#include "infini_train/kernels/cpu/general.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/kernels/unfolding.h"

namespace infini_train::kernels::cpu {
namespace {

Tensor WideInput(const Tensor& x) { return x.defined() ? raw::Cast(x, Widen(x.dtype())) : x; }
Tensor WideOutput(const Tensor& x) { return x.defined() && IsHalf(x.dtype()) ? Tensor::Empty(x.shape()) : x; }
void NarrowOutput(const Tensor& to, const Tensor& wide) {
  if (!to.IsSame(wide)) raw::Copy(to, wide);
}

ConvolutionArgs WithWideInputs(ConvolutionArgs args) {
  for (Tensor* input : {&args.in, &args.weight, &args.bias}) *input = WideInput(*input);
  return args;
}

void Convolve(const ConvolutionArgs& args) {
  ConvolutionArgs wide = WithWideInputs(args);
  wide.out = WideOutput(args.out);
  if (wide.out.dtype() != DType::kFloat32 || !TryNativeConvolution(wide)) ConvolveInSteps(wide);
  NarrowOutput(args.out, wide.out);
}

void ConvolveBackward(const ConvolutionGrads& grads, const ConvolutionArgs& args) {
  ConvolutionArgs wide = WithWideInputs(args);
  wide.out = WideInput(args.out);
  const ConvolutionGrads results = {WideOutput(grads.in), WideOutput(grads.weight), WideOutput(grads.bias)};
  if (wide.out.dtype() != DType::kFloat32 || !TryNativeConvolutionBackward(results, wide)) {
    ConvolveBackwardInSteps(results, wide);
  }
  NarrowOutput(grads.in, results.in);
  NarrowOutput(grads.weight, results.weight);
  NarrowOutput(grads.bias, results.bias);
}

}  // namespace

void RegisterConvolution() {
  convolution.Register(DeviceType::kCpu, Convolve);
  convolution_backward.Register(DeviceType::kCpu, ConvolveBackward);
}

}  // namespace infini_train::kernels::cpu
