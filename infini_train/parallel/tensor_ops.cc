#include "infini_train/parallel/tensor_ops.h"

#include "infini_train/autograd/graph.h"
#include "infini_train/kernels/raw.h"

namespace infini_train::parallel {
namespace {

using Exchange = Tensor (*)(const Tensor&, const comm::ProcessGroup&);

Shape SplitShape(const Tensor& x, const comm::ProcessGroup& ranks) {
  INFINI_CHECK(x.size(1) % ranks.size() == 0, "sequence parallelism cannot divide {} tokens among {} ranks",
               x.size(1), ranks.size());
  return x.shape().With(1, x.size(1) / ranks.size());
}

Tensor Unchanged(const Tensor& x, const comm::ProcessGroup& /*ranks*/) { return x.Detach(); }

Tensor SummedInPlace(const Tensor& x, const comm::ProcessGroup& ranks) {
  Tensor sum = raw::Contiguous(x).Detach();
  ranks.AllReduce(sum).Wait();
  return sum;
}

Tensor Summed(const Tensor& x, const comm::ProcessGroup& ranks) {
  return SummedInPlace(x.IsSoleOwner() ? x : raw::Clone(x, x.dtype(), x.device()), ranks);
}

Tensor Gathered(const Tensor& x, const comm::ProcessGroup& ranks) {
  Tensor whole = x.NewEmpty(x.shape().With(1, x.size(1) * ranks.size()));
  ranks.AllGather(whole, raw::Contiguous(x)).Wait();
  return whole;
}

Tensor SummedPart(const Tensor& x, const comm::ProcessGroup& ranks) {
  Tensor part = x.NewEmpty(SplitShape(x, ranks));
  ranks.ReduceScatter(part, raw::Contiguous(x)).Wait();
  return part;
}

Tensor OwnPart(const Tensor& x, const comm::ProcessGroup& ranks) {
  const Shape shape = SplitShape(x, ranks);
  const Tensor part = raw::Select(raw::Reshape(x, {ranks.size(), -1}), 0, ranks.rank());
  return raw::Clone(raw::Reshape(part, shape), x.dtype(), x.device());
}

Tensor Exchanged(std::string_view name, const Tensor& x, const comm::ProcessGroup& ranks, Exchange forward,
                 Exchange backward) {
  if (ranks.size() == 1) return x;
  Tensor out = forward(x, ranks);
  autograd::Record(name, {x}, {out},
                   [=](autograd::Gradients& grads) { grads.Add(0, backward(grads.output(), ranks)); });
  return out;
}

}  // namespace

Tensor CopyToRanks(const Tensor& x, const comm::ProcessGroup& ranks) {
  return Exchanged("copy_to_ranks", x, ranks, Unchanged, Summed);
}

Tensor SumOverRanks(const Tensor& x, const comm::ProcessGroup& ranks) {
  return Exchanged("sum_over_ranks", x, ranks, SummedInPlace, Unchanged);
}

Tensor GatherSequence(const Tensor& x, const comm::ProcessGroup& ranks) {
  return Exchanged("gather_sequence", x, ranks, Gathered, SummedPart);
}

Tensor SumAndSplitSequence(const Tensor& x, const comm::ProcessGroup& ranks) {
  return Exchanged("sum_and_split_sequence", x, ranks, SummedPart, Gathered);
}

Tensor SplitSequence(const Tensor& x, const comm::ProcessGroup& ranks) {
  return Exchanged("split_sequence", x, ranks, OwnPart, Gathered);
}

}  // namespace infini_train::parallel
