#include "infini_train/kernels/raw.h"

#include "infini_train/core/backend.h"
#include "infini_train/core/repeated_work.h"
#include "infini_train/kernels/generators.h"

namespace infini_train::raw {
namespace {

void CopyAcrossDevices(const Tensor& to, const Tensor& from) {
  // Only contiguous bytes can cross. Converting happens on arrival, where an accelerator does it fastest.
  const bool direct = to.is_contiguous() && to.dtype() == from.dtype() && to.shape() == from.shape();
  const Tensor source = Contiguous(from);
  const Tensor arrival = direct ? to : Tensor::Empty(from.shape(), from.dtype(), to.device());
  const bool upload = from.device() == Device::Cpu();
  const Stream stream = Stream::Current(upload ? to.device() : from.device());
  if (!upload) stream.WaitFor(Stream::Current(to.device()));
  BackendOf(stream.device).Copy(stream, arrival.mutable_data(), source.data(), source.bytes());
  if (!upload) stream.Synchronize();
  if (!direct) Copy(to, arrival);
}

// As a batch of matrices that BLAS can read in place.
Tensor AsBlasBatch(const Tensor& x) {
  Tensor batch = x.rank() == 2 ? Expand(x, {1, x.size(0), x.size(1)}) : x;
  const bool row_major = batch.stride(2) == 1 && batch.stride(1) >= batch.size(2);
  const bool column_major = batch.stride(1) == 1 && batch.stride(2) >= batch.size(1);
  return row_major || column_major ? batch : Clone(batch, x.dtype(), x.device());
}

}  // namespace

void Copy(const Tensor& to, const Tensor& from) {
  INFINI_CHECK(BroadcastShapes("copy", to.shape(), from.shape()) == to.shape(),
               "[copy] shape {} does not fit into {}", from.shape(), to.shape());
  INFINI_CHECK(!IsFloat8(to.dtype()) && !IsFloat8(from.dtype()),
               "[copy] float8 is only for Autocast's products");
  if (to.numel() == 0) return;
  if (to.device() == from.device()) {
    kernels::copy(to.device(), to, from);
  } else {
    CopyAcrossDevices(to, from);
  }
}

void Write(const Destination& to, const Tensor& from) {
  if (to.accumulate) {
    MapInto(kernels::Add{}, {to.tensor, to.tensor, from});
  } else {
    Copy(to.tensor, from);
  }
}

void Fill(const Tensor& x, Scalar value) {
  if (x.numel() == 0) return;
  const Tensor filled = x.is_contiguous() ? x : x.NewEmpty({});
  kernels::generate<kernels::Constant>(x.device(), filled, {value});
  if (!x.is_contiguous()) Copy(x, filled);
}

Tensor Accumulator(const Destination& destination) {
  if (!destination.accumulate) Fill(destination.tensor, 0);
  return destination.tensor;
}

Tensor Clone(const Tensor& x, DType dtype, Device device) {
  Tensor copy = Tensor::Empty(x.shape(), dtype, device);
  Copy(copy, x);
  return copy;
}

Tensor Contiguous(const Tensor& x) { return x.is_contiguous() ? x : Clone(x, x.dtype(), x.device()); }

Tensor Cast(const Tensor& x, DType dtype) { return x.dtype() == dtype ? x : Clone(x, dtype, x.device()); }

Tensor Reshape(const Tensor& x, const Shape& shape) {
  std::optional<Tensor> view = TryView(x, shape);
  return view ? *std::move(view) : *TryView(Contiguous(x), shape);
}

Tensor Rows(const Tensor& x) { return Reshape(x, {x.shape().Without(-1).numel(), x.size(-1)}); }

Tensor MirrorOf(const Tensor& x) {
  const Storage::Mirror& mirror = x.storage()->mirror();
  return mirror.storage ? Tensor(mirror.storage, mirror.dtype, x.shape(), x.strides(), x.offset()) : Tensor();
}

Tensor CastWeight(const Tensor& x, DType dtype) {
  Storage& storage = *x.storage();
  Storage::Mirror& mirror = storage.mirror();
  const bool is_parameter = mirror.storage || (x.requires_grad() && x.autograd()->node == nullptr);
  if (x.dtype() == dtype || !is_parameter) return Cast(x, dtype);

  if (!mirror.storage || mirror.dtype != dtype || mirror.version != storage.version()) {
    mirror = {};  // Frees the old one first, unless a saved tensor still needs it.
    const Tensor whole = x.Alias({storage.bytes() / SizeOf(x.dtype())}, {1}, 0);
    mirror = {Cast(whole, dtype).storage(), dtype, storage.version()};
  }
  RepeatedWork::NoteUse(x.storage(), false);  // A graph that reads the mirror depends on the original.
  return MirrorOf(x);
}

void SumInto(const Destination& to, const Tensor& x) {
  const Shape& kept = to.tensor.shape();
  if (x.numel() == 0) {
    Accumulator(to);
    return;
  }
  if (x.numel() == kept.numel()) return Write(to, Reshape(x, kept));

  // One kernel call for each run of summed dimensions, innermost first.
  const auto is_summed = [&](int dim) { return dim < x.rank() - kept.rank() || kept[dim - x.rank()] == 1; };
  Tensor partial = Contiguous(x);
  int64_t inner = 1;
  for (int dim = x.rank() - 1; partial.numel() > kept.numel();) {
    int64_t count = 1;
    for (; !is_summed(dim); --dim) inner *= x.size(dim);
    for (; dim >= 0 && is_summed(dim); --dim) count *= x.size(dim);
    if (count == 1) continue;
    const int64_t remaining = partial.numel() / count;
    const Destination out = remaining == kept.numel()
                                ? to
                                : Destination{Tensor::Empty({remaining}, Widen(x.dtype()), x.device())};
    kernels::sum(x.device(), {.out = out, .in = Reshape(partial, {-1, count, inner})});
    partial = out.tensor;
  }
}

void AddSquares(const Tensor& sum, const Tensor& x) {
  if (x.numel() == 0) return;
  const Tensor column = Reshape(Contiguous(x), {1, -1, 1});
  kernels::sum(x.device(), {.out = {sum, true}, .in = column, .square = true});
}

void MatmulInto(const Destination& out, const Tensor& a, const Tensor& b, const Tensor& bias) {
  if (out.tensor.numel() == 0) return;
  if (a.numel() == 0) {
    Accumulator(out);
    if (bias.defined()) Write({out.tensor, true}, bias);
    return;
  }
  const DType dtype = IsFloat8(a.dtype()) ? DType::kBFloat16 : a.dtype();
  if (out.tensor.dtype() != dtype && out.tensor.dtype() != Widen(dtype)) {
    const Tensor product = Tensor::Empty(out.tensor.shape(), dtype, a.device());
    MatmulInto({product}, a, b, bias);
    return Write(out, product);
  }
  const Tensor& c = out.tensor;
  const Tensor batched =
      c.rank() == 2 ? c.Alias({1, c.size(0), c.size(1)}, {0, std::max(c.stride(0), c.size(1)), 1}, c.offset())
                    : c;
  kernels::matmul(c.device(), {.out = {batched, out.accumulate},
                               .a = AsBlasBatch(a),
                               .b = AsBlasBatch(b),
                               .bias = bias.defined() ? Contiguous(CastWeight(bias, c.dtype())) : bias});
}

}  // namespace infini_train::raw
