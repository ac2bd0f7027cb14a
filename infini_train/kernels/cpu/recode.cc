// Processors have no float8 products. With this kernel they give a GPU's results, slowly, which lets code
// that uses float8 be tested anywhere.

#include "infini_train/kernels/cpu/recode.h"

#include <cmath>

#include "infini_train/kernels/float8.h"
#include "infini_train/kernels/raw.h"

namespace infini_train::kernels::cpu {
namespace {

// Calls `body(index by rows, offset)` for each element of a matrix.
void ForEachCode(const Tensor& codes, const auto& body) {
  const int64_t rows = codes.size(0), columns = codes.size(1);
  const int64_t down = codes.stride(0), across = codes.stride(1);
  for (int64_t i = 0; i < rows * columns; ++i) body(i, i / columns * down + i % columns * across);
}

Tensor Decoded(const Tensor& codes) {
  Tensor values = Tensor::Empty(codes.shape());
  auto* to = values.mutable_data<float>();
  const float unit = raw::UnitOf(codes).Item();
  DispatchDType(Float8Types{}, codes.dtype(), "recode", [&]<typename T>() {
    const T* from = codes.data<T>();
    ForEachCode(codes, [&](int64_t i, int64_t at) { to[i] = static_cast<float>(from[at]) * unit; });
  });
  return values;
}

void Encode(const Tensor& codes, const Tensor& values, float unit) {
  const auto* from = values.data<float>();
  DispatchDType(Float8Types{}, codes.dtype(), "recode", [&]<typename T>() {
    T* to = codes.mutable_data<T>();
    ForEachCode(codes, [&](int64_t i, int64_t at) { to[at] = T(from[i] / unit); });
  });
  raw::Fill(raw::UnitOf(codes), unit);
}

}  // namespace

void Recode(const RecodeArgs& args) {
  const Tensor values =
      IsFloat8(args.in.dtype()) ? Decoded(args.in) : raw::Clone(args.in, DType::kFloat32, Device::Cpu());
  if (args.column_sums.tensor.defined()) raw::SumInto(args.column_sums, values);
  float* range = args.range.defined() ? args.range.mutable_data<float>() : nullptr;
  if (range != nullptr) {
    for (const float value : std::span(values.data<float>(), values.numel()))
      range[1] = std::fmax(range[1], std::abs(value));
  }

  if (const Tensor& padded = args.by_columns; padded.defined())
    raw::Fill({padded.storage(), DType::kUInt8, {padded.storage()->bytes()}, {1}, 0}, 0);
  for (const Tensor& out : {args.by_rows, args.by_columns}) {
    if (!out.defined()) continue;
    if (IsFloat8(out.dtype())) {
      Encode(out, values, range ? Float8Unit(range[0], out.dtype()) : raw::UnitOf(args.in).Item());
    } else {
      raw::Copy(out, values);
    }
  }
}

}  // namespace infini_train::kernels::cpu
