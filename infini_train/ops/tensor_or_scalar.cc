#include "infini_train/ops/tensor_or_scalar.h"

#include <algorithm>
#include <array>

namespace infini_train {

DType ResultDType(std::initializer_list<TensorOrScalar> arguments) {
  std::array by_rank = {DType::kBool, DType::kBool, DType::kBool};
  for (const TensorOrScalar& x : arguments) {
    INFINI_CHECK(!IsFloat8(x.dtype()), "a {} tensor holds codes, which only products read", x.dtype());
    DType& dtype = by_rank[x.tensor() == nullptr ? 2 : x.tensor()->rank() == 0 ? 1 : 0];
    dtype = Promote(dtype, x.dtype());
  }
  const auto kind = [](DType dtype) { return IsFloating(dtype) ? 2 : dtype != DType::kBool ? 1 : 0; };
  return *std::ranges::max_element(by_rank, {}, kind);  // The first of the highest kind.
}

}  // namespace infini_train
