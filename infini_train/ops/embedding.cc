#include "infini_train/ops/embedding.h"

#include "infini_train/autograd/graph.h"
#include "infini_train/kernels/raw.h"

namespace infini_train {

Tensor AsIndices(std::string_view op, const Tensor& indices) {
  INFINI_CHECK(indices.dtype() == DType::kInt64 || indices.dtype() == DType::kInt32,
               "[{}] needs indices of int32 or int64, not {}", op, indices.dtype());
  return raw::Contiguous(raw::Cast(indices, DType::kInt64));
}

Tensor Embedding(const Tensor& ids, const Tensor& table, std::optional<int64_t> rows) {
  CheckSameDevice("embedding", {ids, table});
  INFINI_CHECK(table.rank() == 2 && IsFloating(table.dtype()),
               "[embedding] a {} tensor of shape {} is not a table", table.dtype(), table.shape());
  const Tensor indices = raw::Reshape(AsIndices("embedding", ids), {ids.numel()});
  Shape shape = ids.shape();
  shape.push_back(table.size(1));
  Tensor out = table.NewEmpty(shape);
  const Tensor real_rows = raw::Contiguous(raw::Narrow(table, 0, 0, rows.value_or(table.size(0))));
  if (out.numel() > 0) kernels::embedding(out.device(), raw::Rows(out), real_rows, indices);

  autograd::Record("embedding", {table}, {out}, [ids = autograd::Saved(indices)](autograd::Gradients& grads) {
    const Tensor grad = raw::Rows(raw::Contiguous(grads.output()));
    const Tensor table_grad = raw::Accumulator(grads.Into(0));
    if (grad.numel() > 0) kernels::embedding_backward(grad.device(), table_grad, grad, *ids);
  });
  return out;
}

}  // namespace infini_train
