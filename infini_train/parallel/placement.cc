#include "infini_train/parallel/placement.h"

#include "infini_train/ops/create.h"

namespace infini_train::parallel {

nn::Parameter ShareOf(const nn::Parameter& whole, const nn::Shard& shard) {
  const Tensor value = Tensor::Empty({shard.numel()}, whole.value.dtype(), Device::Meta());
  return {.name = whole.name,
          .value = value.set_requires_grad(whole.value.requires_grad()),
          .init = whole.init,
          .hidden_rows = whole.hidden_rows,
          .shard = shard};
}

Tensor AmongZeros(const nn::Part& part, DType dtype, Device device) {
  const nn::Piece whole{nn::Box::Whole(part.whole), Zeros(part.whole, dtype, device)};
  for (const nn::Piece& piece : part.pieces) whole.CopyFrom(piece);
  return whole.values;
}

}  // namespace infini_train::parallel
