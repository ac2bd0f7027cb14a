#include "infini_train/kernels/float8.h"

#include <algorithm>

#include "infini_train/kernels/raw.h"

namespace infini_train {
namespace {

constexpr int64_t kUnitBytes = 16;  // cuBLASLt wants its scales aligned so.

}  // namespace

Work kernels::RecodeWork(const RecodeArgs& args) { return Traffic({args.by_rows, args.by_columns, args.in}); }

namespace raw {

Tensor EmptyFloat8(const Shape& shape, DType dtype, Device device) {
  const int64_t pitch = RoundUp(shape[1], kernels::kFloat8Multiple);
  return {std::make_shared<Storage>(shape[0] * pitch + kUnitBytes, device), dtype, shape, {pitch, 1}, 0};
}

Tensor EmptyFloat8ByColumns(const Shape& shape, DType dtype, Device device) {
  return Transpose(EmptyFloat8({shape[1], shape[0]}, dtype, device));
}

Tensor UnitOf(const Tensor& codes) {
  const int64_t offset = (codes.storage()->bytes() - kUnitBytes) / SizeOf(DType::kFloat32);
  return {codes.storage(), DType::kFloat32, {}, {}, offset};
}

Tensor Dequantized(const Tensor& x) {
  if (!IsFloat8(x.dtype())) return x;
  if (x.rank() == 3) return Expand(Dequantized(Select(x, 0, 0)), x.shape());
  if (x.stride(1) != 1) return Transpose(Dequantized(Transpose(x)));
  Tensor values = Tensor::Empty(x.shape(), DType::kBFloat16, x.device());
  kernels::recode(x.device(), {.by_rows = values, .in = x});
  return values;
}

void Calibrate(std::span<kernels::Float8Range* const> ranges, const std::function<void()>& produce) {
  const auto is_new = [](const kernels::Float8Range* range) { return range && !range->has_been_used; };
  if (std::ranges::none_of(ranges, is_new)) return;
  produce();
  for (kernels::Float8Range* range : ranges) {
    if (!is_new(range)) continue;
    range->has_been_used = true;
    // A peak from a checkpoint stays.
    const Tensor peak = Select(range->state, 0, 0), seen = Select(range->state, 0, 1);
    MapInto(kernels::TrackPeak{.only_if_unknown = true}, {peak, seen, peak, seen});
  }
}

void Quantize(kernels::RecodeArgs args, kernels::Float8Range& range) {
  const Device device = args.in.device();
  // Rows must start on 16 bytes.
  if (args.in.stride(1) != 1 || (args.in.offset() | args.in.stride(0)) % 8 != 0)
    args.in = Clone(args.in, args.in.dtype(), device);
  args.range = range.state;
  Calibrate(std::array{&range}, [&] { kernels::recode(device, {.in = args.in, .range = args.range}); });
  kernels::recode(device, args);
}

}  // namespace raw
}  // namespace infini_train
