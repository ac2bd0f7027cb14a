#include "infini_train/core/shape.h"

namespace infini_train {

std::string ToString(const Shape& shape) {
  std::string text;
  for (int64_t size : shape) text += fmt::format("{}{}", text.empty() ? "" : ",", size);
  return fmt::format("({})", text);
}

int CheckDim(std::string_view op, const Shape& shape, int dim) {
  INFINI_CHECK(dim >= -shape.rank() && dim < shape.rank(), "[{}] shape {} has no dimension {}", op, shape,
               dim);
  return dim < 0 ? dim + shape.rank() : dim;
}

Shape ContiguousStrides(const Shape& shape) {
  Shape strides = shape;
  int64_t stride = 1;
  for (int dim = shape.rank() - 1; dim >= 0; --dim) {
    strides[dim] = stride;
    stride *= std::max<int64_t>(shape[dim], 1);
  }
  return strides;
}

int64_t ExtentOf(const Shape& shape, const Shape& strides) {
  if (shape.numel() == 0) return 0;
  int64_t extent = 1;
  for (int dim = 0; dim < shape.rank(); ++dim) extent += (shape[dim] - 1) * strides[dim];
  return extent;
}

Shape BroadcastShapes(std::string_view op, const Shape& a, const Shape& b) {
  Shape result = a.rank() > b.rank() ? a : b;
  for (int dim = -1; dim >= -std::min(a.rank(), b.rank()); --dim) {
    INFINI_CHECK(a[dim] == b[dim] || a[dim] == 1 || b[dim] == 1, "[{}] shapes {} and {} do not broadcast", op,
                 a, b);
    result[dim] = a[dim] == 1 ? b[dim] : a[dim];
  }
  return result;
}

}  // namespace infini_train
