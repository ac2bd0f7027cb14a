#include "infini_train/ops/shape.h"

#include <numeric>

#include "infini_train/autograd/graph.h"
#include "infini_train/kernels/raw.h"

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

}  // namespace

Tensor Narrow(const Tensor& x, int dim, int64_t start, int64_t length) {
  Tensor out = raw::Narrow(x, dim, start, length);
  Record("narrow", {x}, {out}, [=](Gradients& grads) {
    raw::Write({raw::Narrow(raw::Accumulator(grads.Into(0)), dim, start, length), true}, grads.output());
  });
  return out;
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

Tensor Transpose(const Tensor& x, int dim0, int dim1) {
  Tensor out = raw::Transpose(x, dim0, dim1);
  Record("transpose", {x}, {out},
         [=](Gradients& grads) { grads.Add(0, raw::Transpose(grads.output(), dim0, dim1)); });
  return out;
}

Tensor Expand(const Tensor& x, const Shape& shape) {
  Tensor out = raw::Expand(x, shape);
  Record("expand", {x}, {out}, [](Gradients& grads) { grads.Add(0, grads.output()); });
  return out;
}

Tensor Reshape(const Tensor& x, const Shape& shape) {
  Tensor out = raw::Reshape(x, shape);
  Record("reshape", {x}, {out},
         [original = x.shape()](Gradients& grads) { grads.Add(0, raw::Reshape(grads.output(), original)); });
  return out;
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

}  // namespace infini_train
