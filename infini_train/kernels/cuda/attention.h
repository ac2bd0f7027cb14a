#pragma once

#include "infini_train/kernels/rope.h"

// The two implementations of the attention kernels, and RoPE.
namespace infini_train::kernels::cuda {

// On the tensor cores, with scores only ever in registers. For 16-bit heads of up to 128 values that can
// be read 16 bytes at a time.
void FlashAttention(const AttentionArgs& args);
void FlashAttentionBackward(const Qkv& grad, const Tensor& out_grad, const AttentionArgs& args);

// From float32 products over a tile of queries at a time. For everything else.
void TiledAttention(const AttentionArgs& args);
void TiledAttentionBackward(const Qkv& grad, const Tensor& out_grad, const AttentionArgs& args);

void Rope(const RopeArgs& args);

}  // namespace infini_train::kernels::cuda
