#pragma once

#include <cstdint>

#include "infini_train/core/tensor.h"
#include "infini_train/io/file.h"
#include "infini_train/nn/shard.h"

// Moves a tensor's row-major values between a file and any device, dtype and strides. They go in small
// pieces, so that memory never holds a second copy.
namespace infini_train::io {

// Fills `to` from values of `dtype` that start `offset` bytes into the file.
void ReadTensor(const MappedFile& file, int64_t offset, DType dtype, const Tensor& to);

// For stored values that are the box `stored` of a tensor: fills what the piece `to` has of them.
void ReadOverlap(const MappedFile& file, int64_t offset, DType dtype, const nn::Box& stored,
                 const nn::Piece& to);

void AppendTensor(AtomicFile& file, const Tensor& from, DType dtype);

}  // namespace infini_train::io
