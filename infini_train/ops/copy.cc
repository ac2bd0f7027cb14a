#include "infini_train/ops/copy.h"

#include "infini_train/autograd/graph.h"
#include "infini_train/kernels/raw.h"

namespace infini_train {
namespace {

Tensor CloneAs(const Tensor& x, DType dtype, Device device) {
  Tensor out = raw::Clone(x, dtype, device);
  autograd::Record("copy", {x}, {out}, [](autograd::Gradients& grads) { grads.Add(0, grads.output()); });
  return out;
}

void CheckWritable(std::string_view op, const Tensor& to, const Tensor& from = {}) {
  INFINI_CHECK(!autograd::IsRecording({to, from}),
               "[{}] cannot change a tensor in place while recording gradients; use NoGrad or Detach", op);
  for (int dim = 0; dim < to.rank(); ++dim) {
    INFINI_CHECK(to.stride(dim) != 0 || to.size(dim) <= 1, "[{}] cannot write to an expanded tensor", op);
  }
}

// `from`, safe to read while `to` is written.
Tensor ApartFrom(const Tensor& to, const Tensor& from) {
  return to.storage() == from.storage() ? raw::Clone(from, from.dtype(), from.device()) : from;
}

}  // namespace

Tensor Clone(const Tensor& x) { return CloneAs(x, x.dtype(), x.device()); }
Tensor Contiguous(const Tensor& x) { return x.is_contiguous() ? x : Clone(x); }
Tensor To(const Tensor& x, DType dtype) { return x.dtype() == dtype ? x : CloneAs(x, dtype, x.device()); }
Tensor To(const Tensor& x, Device device) { return x.device() == device ? x : CloneAs(x, x.dtype(), device); }

void CopyInto(const Tensor& to, const Tensor& from) {
  CheckWritable("copy_into", to, from);
  raw::Copy(to, ApartFrom(to, from));
}

void AddInto(const Tensor& to, const Tensor& from, double alpha) {
  CheckWritable("add_into", to, from);
  CheckSameDevice("add_into", {to, from});
  INFINI_CHECK(IsFloating(to.dtype()), "[add_into] needs a floating tensor, not {}", to.dtype());
  raw::MapInto(kernels::Add{alpha}, {to, to, raw::Expand(ApartFrom(to, from), to.shape())});
}

void Fill(const Tensor& x, Scalar value) {
  CheckWritable("fill", x);
  raw::Fill(x, value);
}

}  // namespace infini_train
