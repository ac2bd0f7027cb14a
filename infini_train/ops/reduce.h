#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "infini_train/core/tensor.h"

// Reductions. Floats accumulate in float32 or wider. With `keep_dim`, the reduced dimensions stay, at size 1.
namespace infini_train {

// One dimension, a list of them, or by default all. A negative one counts from the end.
struct Dims {
  Dims() = default;
  Dims(int dim) : list{dim} {}  // NOLINT(google-explicit-constructor)
  Dims(std::initializer_list<int> dims) : list(dims) {}

  std::vector<int> list;
};

// Integers and bools give int64.
Tensor Sum(const Tensor& x, const Dims& dims = {}, bool keep_dim = false);
Tensor Prod(const Tensor& x, const Dims& dims = {}, bool keep_dim = false);
Tensor Cumsum(const Tensor& x, int dim);

// These take floating tensors.
Tensor Mean(const Tensor& x, const Dims& dims = {}, bool keep_dim = false);
// The squared deviations over the count less `correction`, and the root of that.
Tensor Var(const Tensor& x, const Dims& dims = {}, bool keep_dim = false, int64_t correction = 1);
Tensor Std(const Tensor& x, const Dims& dims = {}, bool keep_dim = false, int64_t correction = 1);
Tensor LogSumExp(const Tensor& x, const Dims& dims = {}, bool keep_dim = false);
// For a positive `order`, which may be infinite.
Tensor VectorNorm(const Tensor& x, double order = 2, const Dims& dims = {}, bool keep_dim = false);

// The largest or smallest value, or NaN if there is one. Equal extremes share the gradient.
Tensor Amax(const Tensor& x, const Dims& dims = {}, bool keep_dim = false);
Tensor Amin(const Tensor& x, const Dims& dims = {}, bool keep_dim = false);
// Where it first occurs: along `dim`, or else in row-major order.
Tensor Argmax(const Tensor& x, std::optional<int> dim = {}, bool keep_dim = false);
Tensor Argmin(const Tensor& x, std::optional<int> dim = {}, bool keep_dim = false);

// Whether any, or all, are not zero.
Tensor Any(const Tensor& x, const Dims& dims = {}, bool keep_dim = false);
Tensor All(const Tensor& x, const Dims& dims = {}, bool keep_dim = false);

}  // namespace infini_train
