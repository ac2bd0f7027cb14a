#include <cmath>
#include <vector>

#include "infini_train/kernels/cpu/matrix.h"
#include "infini_train/kernels/cpu/parallel.h"
#include "infini_train/kernels/cpu/register.h"
#include "infini_train/kernels/cpu/span.h"
#include "infini_train/kernels/kernels.h"
#include "infini_train/kernels/raw.h"

namespace infini_train::kernels::cpu {
namespace {

template <typename T>
const T* LoadGains(Operand weight, int64_t width, DType result, T* buffer) {
  const T* values = Load(weight, width, buffer);
  for (int64_t i = 0; i < width; ++i) buffer[i] = InvertibleGain(values[i], result);
  return buffer;
}

template <typename T>
void NormAs(const NormArgs& args) {
  const int64_t width = args.x.size(1);
  const auto [out, sum, normalized, x, branch, weight, bias] =
      OperandsOf<7>({args.out, args.sum, args.normalized, args.x, args.branch, args.weight, args.bias}, 3);
  T* inverse_std = args.inverse_std.mutable_data<T>();

  ParallelFor(args.x.size(0), ChunkOf(width), [&](int64_t begin, int64_t end) {
    std::vector<T> buffer(4 * width);
    T* values = buffer.data();
    const T* gain = LoadGains(weight, width, out.dtype, values + width);
    const T* shift = Load(bias, width, values + 2 * width);
    for (int64_t row = begin; row < end; ++row) {
      const int64_t start = row * width;
      for (Operand next : {x, branch, sum, normalized, out})
        Matrix{next + (start + width), 1, width}.Prefetch();
      const T* first = Load(x + start, width, values);
      const T* second = Load(branch + start, width, values + 3 * width);
      const T total = SumOf<T>(width, [=](int64_t i) { return values[i] = first[i] + second[i]; });
      Store(sum + start, width, values);

      const T mean = args.center ? total / width : 0;
      const T variance =
          SumOf<T>(width, [=](int64_t i) { return (values[i] - mean) * (values[i] - mean); }) / width;
      const T scale = inverse_std[row] = 1 / std::sqrt(variance + static_cast<T>(args.epsilon));
      for (int64_t i = 0; i < width; ++i) values[i] = (values[i] - mean) * scale;
      Store(normalized + start, width, values);

      for (int64_t i = 0; i < width; ++i) values[i] = values[i] * gain[i] + shift[i];
      Store(out + start, width, values);
    }
  });
}

template <typename T>
void NormBackwardAs(const NormBackwardArgs& args) {
  const int64_t rows = args.out_grad.size(0);
  const int64_t width = args.out_grad.size(1);
  const auto [x_grad, branch_grad, out_grad, sum_grad, normalized, weight] = OperandsOf<6>(
      {args.x_grad, args.branch_grad, args.out_grad, args.sum_grad, args.normalized, args.weight}, 2);
  const T* inverse_std = args.inverse_std.data<T>();

  // Each chunk of rows sums its share of the weight's and the bias's gradients.
  const int64_t chunk = std::max<int64_t>(ChunkOf(width), 32);
  const int64_t chunks = CeilDiv(rows, chunk);
  const Tensor shares = Tensor::Empty({2, chunks, width}, DTypeOf<T>());
  raw::Fill(shares, 0);
  T* share_data = shares.mutable_data<T>();

  ParallelFor(rows, chunk, [&](int64_t begin, int64_t end) {
    std::vector<T> buffer(5 * width);
    T* result = buffer.data();
    T* weight_share = share_data + begin / chunk * width;
    T* bias_share = weight_share + chunks * width;
    const T* gain = LoadGains(weight, width, normalized.dtype, result + width);
    for (int64_t row = begin; row < end; ++row) {
      const int64_t start = row * width;
      for (Operand next : {out_grad, normalized, sum_grad, x_grad, branch_grad})
        Matrix{next + (start + width), 1, width}.Prefetch();
      const T* grad = Load(out_grad + start, width, result + 2 * width);
      const T* unit = Load(normalized + start, width, result + 3 * width);
      if (args.weighted) {
        for (int64_t i = 0; i < width; ++i) result[3 * width + i] = unit[i] / gain[i];
        unit = result + 3 * width;
      }
      const T* bypass = Load(sum_grad + start, width, result + 4 * width);
      const T mean = args.center ? SumOf<T>(width, [=](int64_t i) { return grad[i] * gain[i]; }) / width : 0;
      const T along = SumOf<T>(width, [=](int64_t i) { return grad[i] * gain[i] * unit[i]; }) / width;
      const T scale = inverse_std[row];
#pragma omp simd
      for (int64_t i = 0; i < width; ++i) {
        result[i] = bypass[i] + scale * (grad[i] * gain[i] - mean - unit[i] * along);
        weight_share[i] += grad[i] * unit[i];
        bias_share[i] += grad[i];
      }
      Store(x_grad + start, width, result);
      Store(branch_grad + start, width, result);
    }
  });
  if (args.weight_grad.tensor.defined()) raw::SumInto(args.weight_grad, raw::Select(shares, 0, 0));
  if (args.bias_grad.tensor.defined()) raw::SumInto(args.bias_grad, raw::Select(shares, 0, 1));
}

void Norm(const NormArgs& args) {
  DispatchWide(args.inverse_std.dtype(), "norm", [&]<typename T>() { NormAs<T>(args); });
}

void NormBackward(const NormBackwardArgs& args) {
  DispatchWide(args.inverse_std.dtype(), "norm_backward", [&]<typename T>() { NormBackwardAs<T>(args); });
}

}  // namespace

void RegisterNorm() {
  norm.Register(DeviceType::kCpu, Norm);
  norm_backward.Register(DeviceType::kCpu, NormBackward);
}

}  // namespace infini_train::kernels::cpu
