#pragma once

#include <functional>
#include <optional>

#include "infini_train/core/tensor.h"

// Cross-entropy with class indices. A negative target, such as PyTorch's -100, is left out of the loss and
// of the mean. The result is a single float32 value, or float64 for float64 input.
namespace infini_train {

enum class Reduction { kMean, kSum, kNone };

// For logits that are one of several ranks' shares of the classes. Each rank gets the whole loss.
struct ClassShard {
  int64_t first_class = 0;
  // Stacks every rank's tensor along a new first dimension.
  std::function<Tensor(const Tensor&)> gather;
};

struct CrossEntropyOptions {
  Reduction reduction = Reduction::kMean;
  // How many of the logits are real classes. The rest are padding, and get no probability.
  std::optional<int64_t> classes;
  std::optional<ClassShard> shard;
};

// For logits (..., classes) and targets (...).
Tensor CrossEntropy(const Tensor& logits, const Tensor& targets, const CrossEntropyOptions& options = {});

// CrossEntropy(Linear(x, weight), targets), holding the logits of at most `chunk_rows` rows at a time.
// By default a chunk is 4096 rows, or 2048 for a frozen weight, or 2^27 logits if that is more.
Tensor LinearCrossEntropy(const Tensor& x, const Tensor& weight, const Tensor& targets,
                          const CrossEntropyOptions& options = {}, std::optional<int64_t> chunk_rows = {});

}  // namespace infini_train
