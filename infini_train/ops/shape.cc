#include "infini_train/ops/shape.h"

#include <numeric>

#include "infini_train/autograd/graph.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/ops/copy.h"
#include "infini_train/ops/create.h"

namespace infini_train {
namespace {

using autograd::Gradients;
using autograd::Record;

std::vector<Tensor> Pieces(const Tensor& x, const std::vector<int64_t>& sizes, int dim) {
  std::vector<Tensor> pieces;
  pieces.reserve(sizes.size());
  int64_t start = 0;
  for (int64_t size : sizes) pieces.push_back(raw::Narrow(x, dim, std::exchange(start, start + size), size));
  return pieces;
}

// `view(x)`, for a view that leaves out some elements and repeats none.
Tensor PartOf(std::string_view op, const Tensor& x, const std::function<Tensor(const Tensor&)>& view) {
  Tensor out = view(x);
  Record(op, {x}, {out}, [view](Gradients& grads) {
    raw::Write({view(raw::Accumulator(grads.Into(0))), true}, grads.output());
  });
  return out;
}

}  // namespace

Tensor Narrow(const Tensor& x, int dim, int64_t start, int64_t length) {
  return PartOf("narrow", x, [=](const Tensor& whole) { return raw::Narrow(whole, dim, start, length); });
}

Tensor Select(const Tensor& x, int dim, int64_t index) {
  const int64_t size = x.shape()[CheckDim("select", x.shape(), dim)];
  INFINI_CHECK(index >= -size && index < size, "[select] index {} is outside dimension {} of {}", index, dim,
               x.shape());
  return PartOf("select", x,
                [=](const Tensor& whole) { return raw::Select(whole, dim, (index + size) % size); });
}

Tensor Slice(const Tensor& x, int dim, int64_t start, int64_t stop, int64_t step) {
  INFINI_CHECK(step > 0, "[slice] needs a positive step, not {}; see Flip", step);
  const int64_t size = x.shape()[CheckDim("slice", x.shape(), dim)];
  for (int64_t* end : {&start, &stop}) *end = std::clamp<int64_t>(*end < 0 ? *end + size : *end, 0, size);
  step = std::min(step, size + 1);
  return PartOf("slice", x, [=](const Tensor& whole) {
    return whole.Alias(whole.shape().With(dim, CeilDiv(std::max<int64_t>(stop - start, 0), step)),
                       whole.strides().With(dim, whole.stride(dim) * step),
                       whole.offset() + start * whole.stride(dim));
  });
}

Tensor Diagonal(const Tensor& x, int64_t offset) {
  INFINI_CHECK(x.rank() >= 2, "[diagonal] shape {} holds no matrices", x.shape());
  const int64_t top = -std::clamp<int64_t>(offset, -x.size(-2), 0);
  const int64_t left = std::clamp<int64_t>(offset, 0, x.size(-1));
  return PartOf("diagonal", x, [=](const Tensor& whole) {
    return whole.Alias(
        whole.shape().Without(-1).With(-1, std::min(whole.size(-2) - top, whole.size(-1) - left)),
        whole.strides().Without(-1).With(-1, whole.stride(-2) + whole.stride(-1)),
        whole.offset() + top * whole.stride(-2) + left * whole.stride(-1));
  });
}

std::vector<Tensor> Split(const Tensor& x, const std::vector<int64_t>& sizes, int dim) {
  const int64_t total = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  INFINI_CHECK(total == x.size(dim), "[split] sizes add up to {}, not to dimension {} of {}", total, dim,
               x.shape());
  std::vector<Tensor> outputs = Pieces(x, sizes, dim);
  if (!autograd::IsRecording({x})) return outputs;
  autograd::Node::Attach("split", {&x, 1}, outputs, [sizes, dim](Gradients& grads) {
    const raw::Destination whole = grads.Into(0);
    int index = 0;
    for (const Tensor& piece : Pieces(whole.tensor, sizes, dim)) {
      if (const Tensor& grad = grads.output(index++); grad.defined()) {
        raw::Write({piece, whole.accumulate}, grad);
      } else if (!whole.accumulate) {
        raw::Fill(piece, 0);
      }
    }
  });
  return outputs;
}

std::vector<Tensor> Chunk(const Tensor& x, int64_t count, int dim) {
  INFINI_CHECK(count > 0, "[chunk] cannot make {} pieces", count);
  const int64_t total = x.shape()[CheckDim("chunk", x.shape(), dim)];
  const int64_t size = CeilDiv(total, count);
  std::vector<int64_t> sizes(total > 0 ? CeilDiv(total, size) : count, size);
  sizes.back() -= size * std::ssize(sizes) - total;
  return Split(x, sizes, dim);
}

std::vector<Tensor> Unbind(const Tensor& x, int dim) {
  std::vector<Tensor> pieces =
      Split(x, std::vector<int64_t>(x.shape()[CheckDim("unbind", x.shape(), dim)], 1), dim);
  for (Tensor& piece : pieces) piece = Squeeze(piece, dim);
  return pieces;
}

Tensor Transpose(const Tensor& x, int dim0, int dim1) {
  Tensor out = raw::Transpose(x, dim0, dim1);
  Record("transpose", {x}, {out},
         [=](Gradients& grads) { grads.Add(0, raw::Transpose(grads.output(), dim0, dim1)); });
  return out;
}

Tensor Permute(const Tensor& x, const std::vector<int>& dims) {
  INFINI_CHECK(std::ssize(dims) == x.rank(), "[permute] got {} dimensions for shape {}", dims.size(),
               x.shape());
  Shape shape;
  Shape strides;
  std::vector<int> inverse(x.rank(), -1);
  for (int dim : dims) {
    dim = CheckDim("permute", x.shape(), dim);
    INFINI_CHECK(std::exchange(inverse[dim], shape.rank()) < 0, "[permute] got dimension {} twice", dim);
    shape.push_back(x.size(dim));
    strides.push_back(x.stride(dim));
  }
  Tensor out = x.Alias(shape, strides, x.offset());
  Record("permute", {x}, {out},
         [inverse](Gradients& grads) { grads.Add(0, Permute(grads.output(), inverse)); });
  return out;
}

Tensor Expand(const Tensor& x, const Shape& shape) {
  Shape sizes = shape;
  for (int dim = -1; dim >= -shape.rank(); --dim) {
    if (sizes[dim] == -1 && -dim <= x.rank()) sizes[dim] = x.size(dim);
    INFINI_CHECK(sizes[dim] >= 0, "[expand] shape {} does not expand to {}", x.shape(), shape);
  }
  Tensor out = raw::Expand(x, sizes);
  Record("expand", {x}, {out}, [](Gradients& grads) { grads.Add(0, grads.output()); });
  return out;
}

Tensor Reshape(const Tensor& x, const Shape& shape) {
  Tensor out = raw::Reshape(x, shape);
  Record("reshape", {x}, {out},
         [original = x.shape()](Gradients& grads) { grads.Add(0, raw::Reshape(grads.output(), original)); });
  return out;
}

Tensor Unsqueeze(const Tensor& x, int dim) {
  Shape shape = x.shape();
  shape.push_back(1);
  INFINI_CHECK(dim >= -shape.rank() && dim < shape.rank(), "[unsqueeze] shape {} has no place {}", x.shape(),
               dim);
  for (int i = x.rank(); i > (dim < 0 ? dim + shape.rank() : dim); --i) std::swap(shape[i], shape[i - 1]);
  return Reshape(x, shape);
}

Tensor Squeeze(const Tensor& x, int dim) {
  return Reshape(x, x.shape()[CheckDim("squeeze", x.shape(), dim)] == 1 ? x.shape().Without(dim) : x.shape());
}

Tensor Squeeze(const Tensor& x) {
  Shape shape;
  for (int64_t size : x.shape()) {
    if (size != 1) shape.push_back(size);
  }
  return Reshape(x, shape);
}

Tensor Flatten(const Tensor& x, int first, int last) {
  Shape shape = x.rank() > 0 ? x.shape() : Shape{1};
  first = CheckDim("flatten", shape, first);
  last = CheckDim("flatten", shape, last);
  INFINI_CHECK(first <= last, "[flatten] dimension {} comes after {}", first, last);
  for (; last > first; --last) shape = shape.With(first, shape[first] * shape[last]).Without(last);
  return Reshape(x, shape);
}

Tensor Cat(const std::vector<Tensor>& parts, int dim) {
  INFINI_CHECK(!parts.empty(), "[cat] got no tensors");
  const Tensor& first = parts[0];
  dim = CheckDim("cat", first.shape(), dim);
  std::vector<int64_t> sizes;
  DType dtype = first.dtype();
  for (const Tensor& part : parts) {
    CheckSameDevice("cat", {first, part});
    INFINI_CHECK(part.shape().With(dim, 0) == first.shape().With(dim, 0),
                 "[cat] shapes {} and {} differ outside dimension {}", first.shape(), part.shape(), dim);
    sizes.push_back(part.size(dim));
    dtype = Promote(dtype, part.dtype());
  }
  const int64_t total = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  Tensor out = Tensor::Empty(first.shape().With(dim, total), dtype, first.device());
  auto part = parts.begin();
  for (const Tensor& piece : Pieces(out, sizes, dim)) raw::Copy(piece, *part++);

  if (!autograd::IsRecording(parts)) return out;
  autograd::Node::Attach("cat", parts, {&out, 1}, [sizes, dim](Gradients& grads) {
    int index = 0;
    for (const Tensor& piece : Pieces(grads.output(), sizes, dim)) grads.Add(index++, piece);
  });
  return out;
}

Tensor Stack(const std::vector<Tensor>& parts, int dim) {
  INFINI_CHECK(!parts.empty(), "[stack] got no tensors");
  std::vector<Tensor> layers;
  for (const Tensor& part : parts) {
    INFINI_CHECK(part.shape() == parts[0].shape(), "[stack] shapes {} and {} differ", parts[0].shape(),
                 part.shape());
    layers.push_back(Unsqueeze(part, dim));
  }
  return Cat(layers, dim);
}

Tensor Repeat(const Tensor& x, const Shape& counts) {
  INFINI_CHECK(
      counts.rank() >= x.rank() && std::ranges::none_of(counts, [](int64_t count) { return count < 0; }),
      "[repeat] {} are not counts for shape {}", counts, x.shape());
  Tensor out = x;
  while (out.rank() < counts.rank()) out = Unsqueeze(out, 0);
  for (int dim = counts.rank() - 1; dim >= 0; --dim) {
    if (counts[dim] == 1) continue;
    out = Unsqueeze(out, dim);
    out = Flatten(Expand(out, out.shape().With(dim, counts[dim])), dim, dim + 1);
  }
  return out.storage() == x.storage() ? Clone(out) : Contiguous(out);
}

Tensor Roll(const Tensor& x, int64_t shift, int dim) {
  const int64_t size = x.shape()[CheckDim("roll", x.shape(), dim)];
  const int64_t wrapped = size > 0 ? (shift % size + size) % size : 0;
  const std::vector<Tensor> parts = Split(x, {size - wrapped, wrapped}, dim);
  return Cat({parts[1], parts[0]}, dim);
}

Tensor Pad(const Tensor& x, const std::vector<int64_t>& amounts, Scalar value) {
  const int padded = amounts.size() / 2;
  INFINI_CHECK(amounts.size() % 2 == 0 && padded <= x.rank(), "[pad] {} amounts are not pairs for shape {}",
               amounts.size(), x.shape());
  Tensor kept = x;
  Shape shape = x.shape();
  for (int i = 0; i < padded; ++i) {
    const int64_t front = std::max<int64_t>(-amounts[2 * i], 0);
    kept = Narrow(kept, -1 - i, front, shape[-1 - i] - front + std::min<int64_t>(amounts[2 * i + 1], 0));
    shape[-1 - i] += amounts[2 * i] + amounts[2 * i + 1];
  }
  const auto inside = [=, sizes = kept.shape()](Tensor whole) {
    for (int i = 0; i < padded; ++i)
      whole = raw::Narrow(whole, -1 - i, std::max<int64_t>(amounts[2 * i], 0), sizes[-1 - i]);
    return whole;
  };
  Tensor out = Full(shape, value, x.dtype(), x.device());
  raw::Copy(inside(out), kept);
  Record("pad", {kept}, {out}, [inside](Gradients& grads) { grads.Add(0, inside(grads.output())); });
  return out;
}

}  // namespace infini_train
