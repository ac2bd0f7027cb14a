#include "infini_train/kernels/cpu/softmax.h"

#include <vector>

#include "infini_train/kernels/cpu/general.h"
#include "infini_train/kernels/cpu/parallel.h"
#include "infini_train/kernels/general.h"

namespace infini_train::kernels::cpu {
namespace {

// Calls `body(result, a, b, count)` on each row of the three matrices, as runs of T.
template <typename T, typename Body>
void ForEachRow(const Tensor& out, const Tensor& first, const Tensor& second, const Body& body) {
  const int64_t count = out.size(1);
  const auto operands = OperandsOf<3>({out, first, second}, 1);
  ParallelFor(out.size(0), ChunkOf(count), [&](int64_t begin, int64_t end) {
    std::vector<T> buffers(IsHalf(out.dtype()) ? 3 * count : 0);
    const auto buffer = [&](int i) { return buffers.empty() ? nullptr : &buffers[i * count]; };
    for (int64_t row = begin; row < end; ++row) {
      const auto load = [&](int i) {
        return operands[i] ? Load(operands[i] + row * count, count, buffer(i)) : nullptr;
      };
      T* result = StoreTarget(operands[0] + row * count, buffer(0));
      body(result, load(1), load(2), count);
      Store(operands[0] + row * count, count, result);
    }
  });
}

void Softmax(const Tensor& out, const Tensor& in, bool log) {
  DispatchWide(out.dtype(), "softmax", [&]<typename T>() {
    ForEachRow<T>(out, in, {}, [=](T* y, const T* x, const T* /*unused*/, int64_t count) {
      if (!log) {
        std::copy_n(x, count, y);
        SoftmaxInPlace<T>(y, count, 1, 1);
        return;
      }
      T max = x[0];
#pragma omp simd reduction(max : max)
      for (int64_t i = 0; i < count; ++i) max = x[i] > max ? x[i] : max;
      // Not added to the maximum, which would round it away.
      const T log_sum = std::log(SumOf<T>(count, [=](int64_t i) { return math::Exp(x[i] - max); }));
      for (int64_t i = 0; i < count; ++i) y[i] = x[i] - max - log_sum;
    });
  });
}

void SoftmaxBackward(const Tensor& in_grad, const Tensor& out_grad, const Tensor& out, bool log) {
  DispatchWide(out.dtype(), "softmax_backward", [&]<typename T>() {
    ForEachRow<T>(in_grad, out_grad, out, [=](T* result, const T* grad, const T* y, int64_t count) {
      if (log) {
        const T sum = SumOf<T>(count, [=](int64_t i) { return grad[i]; });
        for (int64_t i = 0; i < count; ++i) result[i] = grad[i] - math::Exp(y[i]) * sum;
      } else {
        const T sum = SumOf<T>(count, [=](int64_t i) { return grad[i] * y[i]; });
        for (int64_t i = 0; i < count; ++i) result[i] = y[i] * (grad[i] - sum);
      }
    });
  });
}

}  // namespace

void RegisterSoftmax() {
  softmax.Register(DeviceType::kCpu, Softmax);
  softmax_backward.Register(DeviceType::kCpu, SoftmaxBackward);
}

}  // namespace infini_train::kernels::cpu
