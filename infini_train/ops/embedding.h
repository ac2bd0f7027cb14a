#pragma once

#include <optional>

#include "infini_train/core/tensor.h"

namespace infini_train {

// The rows of `table` (rows, width) that `ids` name, as (..., width). An id outside the table is an error,
// which a GPU reports at the next synchronization. `rows` says how many of a padded table's rows are real.
Tensor Embedding(const Tensor& ids, const Tensor& table, std::optional<int64_t> rows = {});

// An int32 or int64 tensor as the contiguous int64 that kernels index with.
Tensor AsIndices(std::string_view op, const Tensor& indices);

}  // namespace infini_train
