#pragma once

#include "infini_train/core/kernel.h"
#include "infini_train/kernels/kernels.h"

namespace infini_train {

// kSwiGlu takes twice as many values as it gives: all the gates, then all that they multiply.
enum class Activation { kGeluTanh, kGelu, kRelu, kSwiGlu };

// The products on either side of a feed-forward network's activation, each with the activation's pass
// folded in. All tensors are matrices of one dtype, and the outputs are contiguous.
namespace kernels {

struct ActivatedProductArgs {
  Tensor hidden;  // x weightᵀ + bias
  Tensor active;  // activation(hidden)
  Tensor x;
  Tensor weight;
  Tensor bias;  // Optional
  Activation activation;
};

struct ActivatedProductBackwardArgs {
  Tensor hidden_grad;     // For an `active` whose gradient is out_grad weight
  Destination bias_grad;  // Optional: the sums of hidden_grad's columns, in any dtype
  Tensor active;          // Optional: activation(hidden), made again
  Tensor out_grad;
  Tensor weight;  // The following layer's
  Tensor hidden;
  Activation activation;
};

// Both as calls of simpler kernels. A back end with nothing better registers these.
void ActivatedProductInSteps(const ActivatedProductArgs& args);
void ActivatedProductBackwardInSteps(const ActivatedProductBackwardArgs& args);

Work ActivatedProductWork(const ActivatedProductArgs& args);
Work ActivatedProductBackwardWork(const ActivatedProductBackwardArgs& args);

inline constinit Kernel<void(const ActivatedProductArgs&)> activated_product{"activated_product",
                                                                             ActivatedProductWork};
inline constinit Kernel<void(const ActivatedProductBackwardArgs&)> activated_product_backward{
    "activated_product_backward", ActivatedProductBackwardWork};

}  // namespace kernels
}  // namespace infini_train
