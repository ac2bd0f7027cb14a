#include "infini_train/nn/init.h"

#include <cmath>

#include "infini_train/ops/copy.h"
#include "infini_train/ops/create.h"
#include "infini_train/ops/elementwise.h"

namespace infini_train::nn::init {
namespace {

// x = noise * scale + shift
void Overwrite(const Tensor& x, const Tensor& noise, double scale, double shift) {
  INFINI_CHECK(IsFloating(x.dtype()), "[init] needs a floating tensor, not {}", x.dtype());
  CopyInto(x.Detach(), Affine(noise, scale, shift));
}

// The values that feed one output, and those that one input feeds.
std::pair<double, double> FansOf(const Tensor& weight) {
  INFINI_CHECK(weight.rank() >= 2, "[init] shape {} has no inputs and outputs", weight.shape());
  return {weight.shape().Without(0).numel(), weight.shape().Without(1).numel()};
}

double KaimingStddev(const Tensor& weight, double gain) { return gain / std::sqrt(FansOf(weight).first); }

double XavierStddev(const Tensor& weight, double gain) {
  const auto [inputs, outputs] = FansOf(weight);
  return gain * std::sqrt(2 / (inputs + outputs));
}

void UniformOfStddev(const Tensor& x, RandomKey key, double stddev) {
  Uniform(x, key, -std::numbers::sqrt3 * stddev, std::numbers::sqrt3 * stddev);
}

}  // namespace

void Constant(const Tensor& x, double value) { Fill(x.Detach(), value); }

void Uniform(const Tensor& x, RandomKey key, double low, double high) {
  Overwrite(x, infini_train::Uniform(x.shape(), key, DType::kFloat32, x.device()), high - low, low);
}

void Normal(const Tensor& x, RandomKey key, double mean, double stddev) {
  Overwrite(x, infini_train::Normal(x.shape(), key, 1, DType::kFloat32, x.device()), stddev, mean);
}

void KaimingUniform(const Tensor& weight, RandomKey key, double gain) {
  UniformOfStddev(weight, key, KaimingStddev(weight, gain));
}
void KaimingNormal(const Tensor& weight, RandomKey key, double gain) {
  Normal(weight, key, 0, KaimingStddev(weight, gain));
}
void XavierUniform(const Tensor& weight, RandomKey key, double gain) {
  UniformOfStddev(weight, key, XavierStddev(weight, gain));
}
void XavierNormal(const Tensor& weight, RandomKey key, double gain) {
  Normal(weight, key, 0, XavierStddev(weight, gain));
}

}  // namespace infini_train::nn::init
