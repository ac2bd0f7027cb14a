#include "infini_train/core/view.h"

namespace infini_train::raw {
namespace {

Shape InferSize(const Shape& from, const Shape& to) {
  Shape result = to;
  const int dim = std::find(to.begin(), to.end(), -1) - to.begin();
  if (dim < to.rank() && to.numel() < 0) result[dim] = from.numel() / -to.numel();
  const bool valid = std::all_of(result.begin(), result.end(), [](int64_t size) { return size >= 0; });
  INFINI_CHECK(valid && result.numel() == from.numel(), "[reshape] shape {} does not fit {}", from, to);
  return result;
}

}  // namespace

Tensor Narrow(const Tensor& x, int dim, int64_t start, int64_t length) {
  dim = CheckDim("narrow", x.shape(), dim);
  INFINI_CHECK(start >= 0 && length >= 0 && start <= x.size(dim) - length,
               "[narrow] {} entries from {} are outside dimension {} of {}", length, start, dim, x.shape());
  return x.Alias(x.shape().With(dim, length), x.strides(), x.offset() + start * x.stride(dim));
}

Tensor Select(const Tensor& x, int dim, int64_t index) {
  dim = CheckDim("select", x.shape(), dim);
  return x.Alias(x.shape().Without(dim), x.strides().Without(dim), Narrow(x, dim, index, 1).offset());
}

Tensor Transpose(const Tensor& x, int dim0, int dim1) {
  dim0 = CheckDim("transpose", x.shape(), dim0);
  dim1 = CheckDim("transpose", x.shape(), dim1);
  const auto swapped = [&](const Shape& s) { return s.With(dim0, s[dim1]).With(dim1, s[dim0]); };
  return x.Alias(swapped(x.shape()), swapped(x.strides()), x.offset());
}

Tensor Expand(const Tensor& x, const Shape& shape) {
  INFINI_CHECK(BroadcastShapes("expand", x.shape(), shape) == shape,
               "[expand] shape {} does not expand to {}", x.shape(), shape);
  Shape strides = shape;
  for (int dim = -1; dim >= -shape.rank(); --dim) {
    strides[dim] = -dim <= x.rank() && x.shape()[dim] == shape[dim] ? x.strides()[dim] : 0;
  }
  return x.Alias(shape, strides, x.offset());
}

std::optional<Tensor> TryView(const Tensor& x, Shape shape) {
  shape = InferSize(x.shape(), shape);
  if (x.is_contiguous()) return x.Alias(shape, ContiguousStrides(shape), x.offset());

  // From the innermost dimension outwards, cut each new size from a run of evenly spaced elements.
  Shape strides = shape;
  int64_t run = 1;
  int64_t step = 1;
  int source = x.rank() - 1;
  for (int dim = shape.rank() - 1; dim >= 0; --dim) {
    for (; run % shape[dim] != 0; --source) {
      if (x.shape()[source] == 1) continue;
      if (run == 1) step = x.strides()[source];
      if (x.strides()[source] != run * step) return std::nullopt;
      run *= x.shape()[source];
    }
    strides[dim] = step;
    step *= shape[dim];
    run /= shape[dim];
  }
  return x.Alias(shape, strides, x.offset());
}

}  // namespace infini_train::raw
