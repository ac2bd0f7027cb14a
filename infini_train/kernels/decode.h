#pragma once

#include "infini_train/core/kernel.h"
#include "infini_train/core/tensor.h"
#include "infini_train/kernels/elementwise.h"

// The kernels of a decode step, in which each sequence gains one token. The conventions are kernels.h's.
namespace infini_train::kernels {

// What a product's results pass through. kSwiGlu takes the gates from the first half of the weight's rows.
enum class Epilogue { kNone, kGeluTanh, kGelu, kRelu, kSwiGlu };

// Only kSwiGlu has a use for `partner`.
INFINI_HOST_DEVICE float Apply(Epilogue epilogue, float value, float partner) {
  if (epilogue == Epilogue::kNone) return value;
  if (epilogue == Epilogue::kSwiGlu) return SwiGlu()(value, partner);
  if (epilogue == Epilogue::kGeluTanh) return GeluTanh()(value);
  return epilogue == Epilogue::kGelu ? Gelu()(value) : Relu()(value);
}

// out = epilogue(norm(x + branch) weightᵀ + bias). It takes any number of rows, and is made for so few that
// reading the weight is all the cost.
struct MatvecArgs {
  struct Norm {
    Tensor sum;     // x + branch, if there is a branch
    Tensor branch;  // Optional
    Tensor weight;  // Undefined for no norm
    Tensor bias;    // Optional
    double epsilon = 0;
    bool center = false;
  };

  Tensor out;  // (rows, outputs), in `dtype` or float32
  Tensor x;    // (rows, inputs), in `dtype` unless there is a norm
  Norm norm;
  Tensor weight;  // (outputs, inputs), in `dtype` or int8
  Tensor scales;  // For int8: (outputs) float32, the value of 1 in each row
  Tensor bias;    // (outputs) float32, or undefined
  Epilogue epilogue = Epilogue::kNone;
  DType dtype;  // Of the product: float32 or 16 bits
};
Work MatvecWork(const MatvecArgs& args);
inline constinit Kernel<void(const MatvecArgs&)> matvec{"matvec", MatvecWork};

// Rounds each row of a matrix to int8 multiples of its scale, which is its largest size over 127; and back.
inline constinit Kernel<void(const Tensor& values, const Tensor& scales, const Tensor& matrix)> quantize{
    "quantize"};
inline constinit Kernel<void(const Tensor& matrix, const Tensor& values, const Tensor& scales)> dequantize{
    "dequantize"};

// For back ends: the same work with the norm already taken, and all of it as calls of the general kernels.
MatvecArgs AfterNorm(const MatvecArgs& args);
void MatvecInSteps(const MatvecArgs& args);

// Attention of one new token in each row to itself and the `positions[row]` before it, whose keys and values
// are in the cache. It turns the token's queries and keys, and adds its keys and values to the cache.
struct CachedAttentionArgs {
  static constexpr int kHeadMultiple = 8;

  Tensor out;        // (rows, heads, head size)
  Tensor cache;      // (rows, 2 kv_heads, capacity, head size padded with zeros to kHeadMultiple)
  Tensor counters;   // (rows, heads) int32 zeros, which the kernel may use and leaves zero
  Tensor qkv;        // (rows, heads + 2 kv_heads, head size)
  Tensor positions;  // (rows) int64, each below the capacity
  Tensor owners;     // (rows, capacity) int32: the cache's row that holds each earlier token. Optional
  Tensor cos, sin;   // (rows, head size / 2) float32. Optional
  double scale;
};
inline constinit Kernel<void(const CachedAttentionArgs&)> cached_attention{"cached_attention"};

}  // namespace infini_train::kernels
