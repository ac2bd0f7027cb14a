#pragma once

#include "infini_train/kernels/windows.h"

// The build takes these from convolution_onednn.cc or from convolution_absent.cc. They run the whole kernel
// on float32 tensors, or return false if there is no library for it.
namespace infini_train::kernels::cpu {

bool TryNativeConvolution(const ConvolutionArgs& args);
bool TryNativeConvolutionBackward(const ConvolutionGrads& grads, const ConvolutionArgs& args);

}  // namespace infini_train::kernels::cpu
