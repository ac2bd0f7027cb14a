#include "infini_train/ops/pointwise.h"

#include "infini_train/kernels/general.h"
#include "infini_train/ops/create.h"

namespace infini_train::pointwise {

bool IsChannelsLast(const Tensor& x) {
  return x.rank() == 4 && !x.is_contiguous() && ChannelsToBack(x).is_contiguous();
}

Tensor ChannelsToBack(const Tensor& x) {
  const auto turned = [](const Shape& s) { return Shape{s[0], s[2], s[3], s[1]}; };
  return x.Alias(turned(x.shape()), turned(x.strides()), x.offset());
}

Tensor ChannelsToFront(const Tensor& x) {
  const auto turned = [](const Shape& s) { return Shape{s[0], s[3], s[1], s[2]}; };
  return x.Alias(turned(x.shape()), turned(x.strides()), x.offset());
}

Tensor AsTensor(const TensorOrScalar& x, DType dtype, Device device) {
  return x.tensor() != nullptr ? *x.tensor() : Full({}, x.scalar(), dtype, device);
}

std::pair<Tensor, Tensor> AsTensors(const TensorOrScalar& a, const TensorOrScalar& b, DType dtype) {
  const Tensor* either = a.tensor() != nullptr ? a.tensor() : b.tensor();
  const Device device = either != nullptr ? either->device() : Device::Cpu();
  return {AsTensor(a, kernels::ExactDType(dtype), device), AsTensor(b, kernels::ExactDType(dtype), device)};
}

}  // namespace infini_train::pointwise
