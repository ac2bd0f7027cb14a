// For builds without cuDNN.

#include "infini_train/kernels/cuda/general.h"
#include "infini_train/kernels/unfolding.h"

namespace infini_train::kernels::cuda {

void RegisterConvolution() {
  convolution.Register(DeviceType::kCuda, ConvolveInSteps);
  convolution_backward.Register(DeviceType::kCuda, ConvolveBackwardInSteps);
}

}  // namespace infini_train::kernels::cuda
