#pragma once

#include "infini_train/autograd/float8_scaling.h"
#include "infini_train/autograd/saved.h"

namespace infini_train {

// The state for multiplying by this weight in float8, if Autocast asks for that and its sizes allow it.
Float8Layer* Float8LayerOf(const Tensor& weight);

// A weight (outputs, inputs), and the operands of its three products in the precision that it runs in:
//
//   out = x.by_rows Forward()
//   x_grad = grad.by_rows Backward()
//   weight_grad = grad.by_columnsᵀ x.by_columns
//
// The last can read one of its float8 operands by rows, so only the narrower one is really stored twice.
class WeightMatrix {
 public:
  // `values` are in the compute dtype. `float8` may be null.
  WeightMatrix(const Tensor& values, bool needs_grad, Float8Layer* float8)
      : values_(values),
        shape_(values.shape()),
        dtype_(values.dtype()),
        needs_grad_(needs_grad),
        float8_(float8) {}

  Tensor Forward() const;
  Tensor Backward() const;

  // Of (rows, inputs).
  Factor Input(const Tensor& x) const;
  // Of (rows, outputs). Also sums its rows into `bias_grad`, if that is defined.
  Factor OutputGrad(const Tensor& grad, const kernels::Destination& bias_grad = {}) const;

  bool needs_grad() const { return needs_grad_; }
  Float8Layer* float8() const { return float8_; }

 private:
  bool widens() const { return shape_[0] >= shape_[1]; }

  autograd::Saved values_;
  Shape shape_;
  DType dtype_;
  bool needs_grad_;
  Float8Layer* float8_;
};

}  // namespace infini_train
