#include "infini_train/ops/index.h"

#include "infini_train/autograd/graph.h"
#include "infini_train/kernels/general.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/ops/compare.h"
#include "infini_train/ops/create.h"
#include "infini_train/ops/elementwise.h"
#include "infini_train/ops/embedding.h"
#include "infini_train/ops/shape.h"

namespace infini_train {
namespace {

using autograd::Gradients;
using autograd::Record;
using autograd::Saved;

// Whether `part` could be a corner of `whole`.
bool FitsWithin(const Shape& part, const Shape& whole) {
  return std::ranges::equal(part, whole, std::less_equal());
}

// `index` as int64, if it suits `x`.
Tensor CheckedIndex(std::string_view op, const Tensor& x, int dim, const Tensor& index) {
  CheckSameDevice(op, {x, index});
  INFINI_CHECK(index.rank() == x.rank() && FitsWithin(index.shape().Without(dim), x.shape().Without(dim)) &&
                   (x.size(dim) > 0 || index.numel() == 0),
               "[{}] indices of shape {} do not suit dimension {} of {}", op, index.shape(), dim, x.shape());
  return index.dtype() == DType::kInt64 ? index : AsIndices(op, index);
}

// A vector of indices along `dim`, repeated along the other dimensions of `shape`.
Tensor Spread(std::string_view op, const Tensor& index, const Shape& shape, int dim) {
  INFINI_CHECK(index.rank() <= 1, "[{}] needs a vector of indices, not shape {}", op, index.shape());
  const Tensor list = AsIndices(op, index);
  Shape strides;
  for (int i = 0; i < shape.rank(); ++i) strides.push_back(i == dim);
  return list.Alias(shape.With(dim, list.numel()), strides, list.offset());
}

// Unrecorded. `table` is contiguous and exact.
void ScatterInto(const Tensor& table, int dim, const Tensor& index, const Tensor& values, bool add) {
  if (index.numel() == 0) return;
  kernels::scatter(table.device(), {table, raw::Contiguous(raw::Cast(values, table.dtype())), index, dim},
                   add);
}

// Which of the values that are scattered into `shape` no later one overwrites.
Tensor Survivors(const Shape& shape, int dim, const Tensor& index) {
  const Tensor turns =
      Spread("scatter", Arange(index.size(dim), DType::kInt64, index.device()), index.shape(), dim);
  const Tensor last = index.NewEmpty(shape);
  ScatterInto(last, dim, index, turns, false);
  return Gather(last, dim, index) == turns;
}

Tensor Scattered(std::string_view op, const Tensor& x, int dim, const Tensor& indices, Tensor values,
                 bool add) {
  dim = CheckDim(op, x.shape(), dim);
  const Tensor index = CheckedIndex(op, x, dim, indices);
  CheckSameDevice(op, {x, values});
  INFINI_CHECK(values.dtype() == x.dtype() && FitsWithin(index.shape(), values.shape()),
               "[{}] {} values of shape {} do not suit a {} tensor and indices of shape {}", op,
               values.dtype(), values.shape(), x.dtype(), index.shape());
  for (int i = 0; i < x.rank(); ++i) {
    if (values.size(i) > index.size(i)) values = Narrow(values, i, 0, index.size(i));
  }
  const Tensor table = raw::Clone(x, kernels::ExactDType(x.dtype()), x.device());
  ScatterInto(table, dim, index, values, add);
  Tensor out = raw::Cast(table, x.dtype());
  Record(op, {x, values}, {out}, [=, index = Saved(index)](Gradients& grads) {
    const Tensor& grad = grads.output();
    if (grads.Needs(0)) {
      grads.Add(0,
                add ? grad : Scatter(grad, dim, *index, Zeros(index->shape(), grad.dtype(), grad.device())));
    }
    if (!grads.Needs(1)) return;
    const Tensor gathered = Gather(grad, dim, *index);
    grads.Add(1, add ? gathered : Where(Survivors(grad.shape(), dim, *index), gathered, 0));
  });
  return out;
}

}  // namespace

Tensor Gather(const Tensor& x, int dim, const Tensor& index) {
  dim = CheckDim("gather", x.shape(), dim);
  const Tensor places = CheckedIndex("gather", x, dim, index);
  Tensor out = x.NewEmpty(index.shape());
  if (out.numel() > 0) kernels::gather(x.device(), {x, out, places, dim});
  Record("gather", {x}, {out}, [dim, shape = x.shape(), index = Saved(places)](Gradients& grads) {
    const Tensor& grad = grads.output();
    if (!IsHalf(grad.dtype())) return ScatterInto(raw::Accumulator(grads.Into(0)), dim, *index, grad, true);
    const Tensor sums = Zeros(shape, DType::kFloat32, grad.device());
    ScatterInto(sums, dim, *index, grad, true);
    grads.Add(0, sums);
  });
  return out;
}

Tensor Scatter(const Tensor& x, int dim, const Tensor& index, const Tensor& values) {
  return Scattered("scatter", x, dim, index, values, false);
}

Tensor ScatterAdd(const Tensor& x, int dim, const Tensor& index, const Tensor& values) {
  return Scattered("scatter_add", x, dim, index, values, true);
}

Tensor IndexSelect(const Tensor& x, int dim, const Tensor& index) {
  dim = CheckDim("index_select", x.shape(), dim);
  const Tensor places = Spread("index_select", index, x.shape(), dim);
  // Embedding moves long rows faster, and takes float32 on every device.
  const bool has_long_rows = dim == 0 && x.numel() > 0 && x.is_contiguous() && x.numel() / x.size(0) >= 32;
  if (!has_long_rows || x.dtype() != DType::kFloat32) return Gather(x, dim, places);
  return Reshape(Embedding(index, Flatten(x, 1)), places.shape());
}

Tensor IndexAdd(const Tensor& x, int dim, const Tensor& index, const Tensor& values) {
  dim = CheckDim("index_add", x.shape(), dim);
  const Tensor places = Spread("index_add", index, x.shape(), dim);
  INFINI_CHECK(values.shape() == places.shape(), "[index_add] needs values of shape {}, not {}",
               places.shape(), values.shape());
  return Scattered("index_add", x, dim, places, values, true);
}

Tensor Flip(const Tensor& x, int dim) {
  const int64_t size = x.shape()[CheckDim("flip", x.shape(), dim)];
  const Tensor order = size - 1 - Arange(size, DType::kInt64, x.device());
  Tensor out = IndexSelect(x.Detach(), dim, order);
  Record("flip", {x}, {out}, [dim](Gradients& grads) { grads.Add(0, Flip(grads.output(), dim)); });
  return out;
}

Tensor OneHot(const Tensor& ids, int64_t classes) {
  const Tensor index = Unsqueeze(AsIndices("one_hot", ids), -1);
  Tensor out = Zeros(index.shape().With(-1, classes), DType::kInt64, ids.device());
  ScatterInto(out, ids.rank(), CheckedIndex("one_hot", out, ids.rank(), index), OnesLike(index), false);
  return out;
}

}  // namespace infini_train
