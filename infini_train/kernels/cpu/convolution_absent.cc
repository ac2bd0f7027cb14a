#include "infini_train/kernels/cpu/convolution.h"

namespace infini_train::kernels::cpu {

bool TryNativeConvolution(const ConvolutionArgs& /*args*/) { return false; }
bool TryNativeConvolutionBackward(const ConvolutionGrads& /*grads*/, const ConvolutionArgs& /*args*/) {
  return false;
}

}  // namespace infini_train::kernels::cpu
