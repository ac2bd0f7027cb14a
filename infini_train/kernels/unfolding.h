#pragma once

#include "infini_train/kernels/windows.h"

// The convolution kernels as products of unfolded patches, on any device, for where no library serves.
namespace infini_train::kernels {

void ConvolveInSteps(const ConvolutionArgs& args);
void ConvolveBackwardInSteps(const ConvolutionGrads& grads, const ConvolutionArgs& args);

}  // namespace infini_train::kernels
