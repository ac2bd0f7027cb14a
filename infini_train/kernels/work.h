#pragma once

#include <initializer_list>
#include <span>

#include "infini_train/core/profiler.h"
#include "infini_train/core/tensor.h"

// What each kernel of kernels.h must do at the least, for the profiler.
namespace infini_train::kernels {

struct AttentionArgs;
struct CrossEntropyArgs;
struct MatmulArgs;
struct NormArgs;
struct NormBackwardArgs;
struct Qkv;
struct SumArgs;

// Reading or writing each of the defined tensors once.
Work Traffic(std::span<const Tensor> tensors);
inline Work Traffic(std::initializer_list<Tensor> tensors) { return Traffic(std::span(tensors)); }

Work CopyWork(const Tensor& out, const Tensor& in);
Work SumWork(const SumArgs& args);
Work MatmulWork(const MatmulArgs& args);
Work EmbeddingWork(const Tensor& out, const Tensor& table, const Tensor& ids);
Work EmbeddingBackwardWork(const Tensor& table_grad, const Tensor& grad, const Tensor& ids);
Work NormWork(const NormArgs& args);
Work NormBackwardWork(const NormBackwardArgs& args);
Work AttentionWork(const AttentionArgs& args);
Work AttentionBackwardWork(const Qkv& grad, const Tensor& out_grad, const AttentionArgs& args);
Work CrossEntropyWork(const CrossEntropyArgs& args);

}  // namespace infini_train::kernels
