#include "infini_train/ops/sort.h"

#include "infini_train/kernels/general.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/ops/index.h"
#include "infini_train/ops/reduce.h"
#include "infini_train/ops/shape.h"

namespace infini_train {
namespace {

Tensor FirstInOrder(std::string_view op, const Tensor& x, int dim, std::optional<int64_t> count,
                    bool descending) {
  const Tensor lines = raw::Transpose(x, CheckDim(op, x.shape(), dim), -1);
  const int64_t size = lines.size(-1);
  const int64_t kept = count.value_or(size);
  INFINI_CHECK(kept >= 0 && kept <= size, "[{}] cannot take {} from dimension {} of {}", op, kept, dim,
               x.shape());
  INFINI_CHECK(size <= INT32_MAX, "[{}] takes fewer than 2^31 values along a dimension", op);
  const Tensor order = Tensor::Empty(lines.shape().With(-1, kept), DType::kInt64, x.device());
  if (order.numel() > 0) {
    const Tensor values = raw::Contiguous(raw::Cast(lines, kernels::ExactDType(x.dtype())));
    kernels::argsort(x.device(), raw::Rows(order), raw::Rows(values), descending);
  }
  return raw::Transpose(order, dim, -1);
}

Indexed TakenAt(const Tensor& x, int dim, const Tensor& indices, bool keep_dim = true) {
  const Tensor values = Gather(x, dim, indices);
  return keep_dim ? Indexed{values, indices} : Indexed{Squeeze(values, dim), Squeeze(indices, dim)};
}

}  // namespace

Tensor Argsort(const Tensor& x, int dim, bool descending) {
  return FirstInOrder("sort", x, dim, {}, descending);
}

Indexed Sort(const Tensor& x, int dim, bool descending) {
  return TakenAt(x, dim, Argsort(x, dim, descending));
}

Indexed Topk(const Tensor& x, int64_t k, int dim, bool largest) {
  return TakenAt(x, dim, FirstInOrder("topk", x, dim, k, largest));
}

Indexed Max(const Tensor& x, int dim, bool keep_dim) {
  return TakenAt(x, dim, Argmax(x, dim, true), keep_dim);
}
Indexed Min(const Tensor& x, int dim, bool keep_dim) {
  return TakenAt(x, dim, Argmin(x, dim, true), keep_dim);
}

}  // namespace infini_train
