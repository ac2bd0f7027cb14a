#pragma once

#include <functional>
#include <span>

#include "infini_train/core/float8.h"
#include "infini_train/kernels/kernels.h"

// Note [Float8]: the codes of a float8 matrix count in a power of two, its unit, which lies at the end of its
// storage. The kernel that writes the codes picks the unit from the peak that the same tensor reached in
// earlier steps, so it needs no pass of its own to find the largest value. It notes what it sees for the
// next step.
namespace infini_train::kernels {

// Sizes and pitches of float8 matrices are multiples of this, but for the number of rows.
inline constexpr int64_t kFloat8Multiple = 16;

// How large the values of one tensor get.
struct Float8Range {
  Tensor state;  // Two floats: the peak of earlier steps, or 0 if none; and the largest size seen since.
  bool has_been_used = false;
};

// Leaves E4M3 room for 3.5 times the peak, and E5M2 for 56 times.
INFINI_HOST_DEVICE float Float8Unit(float peak, DType dtype) {
  // What has been all zeros so far, such as LoRA's B, will start small.
  const float expected = peak == 0 ? 0x1p-9F : peak < 0x1p-50F ? 0x1p-50F : peak;
  return BitCast<float>(BitCast<uint32_t>(expected) & 0x7f800000) / (dtype == DType::kFloat8E4M3 ? 64 : 512);
}

// Converts a matrix to or from float8. All are (rows, columns), and each output is optional.
struct RecodeArgs {
  Tensor by_rows;           // float8, or bfloat16 if `in` is float8
  Tensor by_columns;        // float8, from EmptyFloat8ByColumns. Its padding gets zeros.
  Destination column_sums;  // (columns)
  Tensor in;                // bfloat16 or float8, by rows
  Tensor range;             // A Float8Range's state, if `in` is bfloat16. Otherwise its unit is kept.
};
Work RecodeWork(const RecodeArgs& args);
inline constinit Kernel<void(const RecodeArgs&)> recode{"recode", RecodeWork};

}  // namespace infini_train::kernels

namespace infini_train::raw {

// Uninitialised matrices with room for a unit.
Tensor EmptyFloat8(const Shape& shape, DType dtype, Device device);
Tensor EmptyFloat8ByColumns(const Shape& shape, DType dtype, Device device);
// A float32 view of the unit.
Tensor UnitOf(const Tensor& codes);

// In bfloat16, by rows or columns as `x` is. A batch of one matrix will do. Other dtypes pass through.
Tensor Dequantized(const Tensor& x);

// Gives ranges that have no peak yet that of the values at hand. `produce` is the kernel that will write
// those; it is called only if one of the ranges has not been used before. Null ranges are ignored.
void Calibrate(std::span<kernels::Float8Range* const> ranges, const std::function<void()>& produce);

// The recode kernel on a bfloat16 matrix, calibrated.
void Quantize(kernels::RecodeArgs args, kernels::Float8Range& range);

}  // namespace infini_train::raw
