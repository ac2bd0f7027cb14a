#pragma once

#include "infini_train/core/kernel.h"
#include "infini_train/core/tensor.h"
#include "infini_train/kernels/work.h"

// The kernels that a back end supplies, besides the elementwise ones of map.h. Outputs come first.
// Tensors are contiguous and not empty unless a comment says otherwise. "Wide" is Widen(dtype): float32
// for the 16-bit types. Every kernel gives the same bits on each run.
namespace infini_train::kernels {

// Where a result goes: it replaces the tensor's values or is added to them.
struct Destination {
  Tensor tensor;
  bool accumulate = false;
};

// Converts `in`, broadcast to the shape of `out`. Any strides.
inline constinit Kernel<void(const Tensor& out, const Tensor& in)> copy{"copy", CopyWork};

// Sets element i to `generator.At(i)`: see generators.h.
template <typename Generator>
inline constinit Kernel<void(const Tensor& out, const Generator& generator)> generate{
    Generator::kName, [](const Tensor& out, const Generator&) { return Traffic({out}); }};

struct SumArgs {
  Destination out;  // (outer, inner), of any floating dtype
  Tensor in;        // (outer, count, inner)
  bool square = false;
};
inline constinit Kernel<void(const SumArgs&)> sum{"sum", SumWork};

// Matrices have unit stride along rows or columns, and `out` along its last dimension. A batch stride may be
// 0. A single pair may be float8, for a result in bfloat16 or float32.
struct MatmulArgs {
  Destination out;  // (batch, m, n), in the dtype of a and b or wide
  Tensor a;         // (batch, m, k)
  Tensor b;         // (batch, k, n)
  Tensor bias;      // (n) in the dtype of out, or undefined
};
inline constinit Kernel<void(const MatmulArgs&)> matmul{"matmul", MatmulWork};

// out (count, width) = the rows `ids` (count; int64) of table (rows, width).
inline constinit Kernel<void(const Tensor& out, const Tensor& table, const Tensor& ids)> embedding{
    "embedding", EmbeddingWork};
// Adds each row of `grad` to the row of `table_grad` that its id names.
inline constinit Kernel<void(const Tensor& table_grad, const Tensor& grad, const Tensor& ids)>
    embedding_backward{"embedding_backward", EmbeddingBackwardWork};

// A norm's weight, raised from zero for a bfloat16 result, whose range allows that. The result of a norm
// without bias can then be divided by it, so backward needs no copy of the normalised values.
template <typename T>
INFINI_HOST_DEVICE T InvertibleGain(T weight, DType result) {
  constexpr T kLeast = 0x1p-60;
  return result == DType::kBFloat16 && weight > -kLeast && weight < kLeast ? kLeast : weight;
}

// Normalises the rows of x + branch. Matrices are (rows, width), each of any floating dtype.
struct NormArgs {
  Tensor out;
  Tensor sum;          // x + branch, if there is a branch
  Tensor normalized;   // Before weight and bias, if backward will need it
  Tensor inverse_std;  // (rows), wide
  Tensor x;
  Tensor branch;  // Optional
  Tensor weight;
  Tensor bias;  // Optional
  double epsilon;
  bool center;  // LayerNorm subtracts the mean; RMSNorm does not.
};
inline constinit Kernel<void(const NormArgs&)> norm{"norm", NormWork};

struct NormBackwardArgs {
  Tensor x_grad;
  Tensor branch_grad;       // Optional: the same values in the branch's dtype
  Destination weight_grad;  // Optional
  Destination bias_grad;    // Optional
  Tensor out_grad;
  Tensor sum_grad;  // Optional
  Tensor normalized;
  Tensor inverse_std;
  Tensor weight;
  bool center;
  bool weighted = false;  // Whether `normalized` has been multiplied by InvertibleGain.
};
inline constinit Kernel<void(const NormBackwardArgs&)> norm_backward{"norm_backward", NormBackwardWork};

// Views of shape (batch, length, heads, head size) that need unit stride only in the last dimension.
// k and v may have fewer heads than q, each serving a group of q's.
struct Qkv {
  Tensor q, k, v;
};

// Causal attention. With `positions`, token t sees the tokens from t - positions[t] to t.
struct AttentionArgs {
  Tensor out;          // Shaped like q
  Tensor log_sum_exp;  // (batch, heads, length), wide; for attention_backward only
  Qkv in;
  Tensor positions;  // (batch, length) int64, or undefined
  double scale;
};
inline constinit Kernel<void(const AttentionArgs&)> attention{"attention", AttentionWork};
inline constinit Kernel<void(const Qkv& grad, const Tensor& out_grad, const AttentionArgs& forward)>
    attention_backward{"attention_backward", AttentionBackwardWork};

// Cross-entropy of each row over its first `classes` columns. A negative target gives no loss.
struct CrossEntropyArgs {
  Tensor losses;   // (rows), wide
  Tensor logits;   // (rows, columns); overwritten with grad_scale times their gradient, unless that is 0
  Tensor targets;  // (rows) int64
  int64_t classes;
  double grad_scale;
  // For logits that are only the classes from `first_class` on, in two calls. Without grad_scale, this
  // (rows; wide) gets the log-sum-exp of the classes here, and `losses` minus the target's logit if it is
  // here; both are 0 for a negative target. With grad_scale, it is that of all classes, and is only read.
  Tensor log_sum_exp;
  int64_t first_class = 0;
  Tensor float8_grad;  // If defined, the gradient goes here as plain E5M2 values, and the logits stay.
};
inline constinit Kernel<void(const CrossEntropyArgs&)> cross_entropy{"cross_entropy", CrossEntropyWork};

}  // namespace infini_train::kernels
