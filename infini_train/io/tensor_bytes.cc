#include "infini_train/io/tensor_bytes.h"

#include <algorithm>
#include <memory>

#include "infini_train/kernels/raw.h"

namespace infini_train::io {
namespace {

// Calls `body` on each run of rows. A run has work for all threads, and stays in the CPU's last cache.
template <typename Body>
void ForEachPiece(const Tensor& x, const Body& body) {
  constexpr int64_t kPieceElements = 1 << 20;
  if (x.numel() == 0) return;
  if (x.rank() == 0) return body(x);
  const int64_t rows = CeilDiv(kPieceElements, x.numel() / x.size(0));
  for (int64_t row = 0; row < x.size(0); row += rows) {
    body(raw::Narrow(x, 0, row, std::min(rows, x.size(0) - row)));
  }
}

// The CPU reads a file's values in place, unless they are not aligned.
Tensor ValuesOn(Device device, std::string_view bytes, DType dtype) {
  const Shape shape = {std::ssize(bytes) / SizeOf(dtype)};
  if (device != Device::Cpu() || reinterpret_cast<uintptr_t>(bytes.data()) % SizeOf(dtype) != 0)
    return Tensor::FromHost(bytes.data(), shape, dtype, device);
  const auto storage =
      std::make_shared<Storage>(const_cast<char*>(bytes.data()), bytes.size(), device, nullptr);
  return {storage, dtype, shape, {1}, 0};
}

// Of stored values with these strides, which are in row-major order but may have gaps.
void ReadStrided(const MappedFile& file, int64_t offset, DType dtype, const Shape& strides,
                 const Tensor& to) {
  ForEachPiece(to, [&](const Tensor& piece) {
    const int64_t extent = ExtentOf(piece.shape(), strides);
    INFINI_CHECK(offset >= 0 && offset + extent * SizeOf(dtype) <= std::ssize(file.bytes()),
                 "{} is truncated: it ends inside a tensor", file.path().string());
    const std::string_view bytes = file.bytes().substr(offset, extent * SizeOf(dtype));
    const Tensor stored = ValuesOn(to.device(), bytes, dtype).Alias(piece.shape(), strides, 0);
    if (piece.rank() == 2 && piece.stride(0) == 1) {
      raw::Copy(raw::Transpose(piece), raw::Transpose(stored));  // Scatters the reads, not the writes.
    } else {
      raw::Copy(piece, stored);
    }
    file.Release(bytes);
    if (piece.rank() > 0) offset += piece.size(0) * strides[0] * SizeOf(dtype);
  });
}

}  // namespace

void ReadTensor(const MappedFile& file, int64_t offset, DType dtype, const Tensor& to) {
  ReadStrided(file, offset, dtype, ContiguousStrides(to.shape()), to);
}

void ReadOverlap(const MappedFile& file, int64_t offset, DType dtype, const nn::Box& stored,
                 const nn::Piece& to) {
  const std::optional<nn::Box> both = stored.Overlap(to.box);
  if (!both) return;
  const Shape strides = ContiguousStrides(stored.sizes);
  for (int dim = 0; dim < strides.rank(); ++dim)
    offset += (both->start[dim] - stored.start[dim]) * strides[dim] * SizeOf(dtype);
  ReadStrided(file, offset, dtype, strides, to.At(*both));
}

void AppendTensor(AtomicFile& file, const Tensor& from, DType dtype) {
  ForEachPiece(from, [&](const Tensor& piece) {
    const bool ready = piece.device() == Device::Cpu() && piece.dtype() == dtype && piece.is_contiguous();
    const Tensor host = ready ? piece : raw::Clone(piece, dtype, Device::Cpu());
    file.Write({static_cast<const char*>(host.data()), static_cast<size_t>(host.bytes())});
    file.Drain();
  });
}

}  // namespace infini_train::io
