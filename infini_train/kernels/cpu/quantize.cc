#include <cmath>
#include <vector>

#include "infini_train/kernels/cpu/parallel.h"
#include "infini_train/kernels/cpu/register.h"
#include "infini_train/kernels/cpu/span.h"
#include "infini_train/kernels/decode.h"

namespace infini_train::kernels::cpu {
namespace {

void QuantizeRows(const Tensor& values, const Tensor& scales, const Tensor& matrix) {
  const int64_t width = matrix.size(1);
  const Operand from = Operand::Input(matrix);
  auto* to = values.mutable_data<int8_t>();
  auto* row_scales = scales.mutable_data<float>();
  ParallelFor(matrix.size(0), ChunkOf(width), [&](int64_t begin, int64_t end) {
    std::vector<float> buffer(width);
    for (int64_t row = begin; row < end; ++row) {
      const float* x = Load(from + row * width, width, buffer.data());
      // The bits of sizes are in their order, and those of a NaN, which must not be lost, come last.
      uint32_t largest = 0;
      for (int64_t i = 0; i < width; ++i) largest = std::max(largest, BitCast<uint32_t>(std::abs(x[i])));
      const float scale = row_scales[row] = BitCast<float>(largest) / 127;
      int8_t* rounded = to + row * width;
      std::fill_n(rounded, width, 0);
      if (!std::isnormal(scale)) continue;
      std::transform(x, x + width, rounded,
                     [=](float value) { return static_cast<int8_t>(std::nearbyint(value / scale)); });
    }
  });
}

void DequantizeRows(const Tensor& matrix, const Tensor& values, const Tensor& scales) {
  const int64_t width = matrix.size(1);
  const Operand to = Operand::Output(matrix);
  const auto* from = values.data<int8_t>();
  const auto* row_scales = scales.data<float>();
  ParallelFor(matrix.size(0), ChunkOf(width), [&](int64_t begin, int64_t end) {
    std::vector<float> buffer(width);
    for (int64_t row = begin; row < end; ++row) {
      float* x = StoreTarget(to + row * width, buffer.data());
      std::transform(from + row * width, from + (row + 1) * width, x,
                     [scale = row_scales[row]](int8_t value) { return value * scale; });
      Store(to + row * width, width, x);
    }
  });
}

}  // namespace

void RegisterQuantize() {
  quantize.Register(DeviceType::kCpu, QuantizeRows);
  dequantize.Register(DeviceType::kCpu, DequantizeRows);
}

}  // namespace infini_train::kernels::cpu
