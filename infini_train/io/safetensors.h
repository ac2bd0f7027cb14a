#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "infini_train/core/tensor.h"
#include "infini_train/io/file.h"
#include "infini_train/nn/shard.h"

namespace infini_train::io {

using Metadata = std::map<std::string, std::string>;

// Reads a safetensors file. Opening it checks the header against the file's size, and reads no values.
class SafetensorsFile {
 public:
  struct Entry {
    DType dtype;
    Shape shape;
    int64_t offset;  // From the start of the file.

    int64_t bytes() const { return shape.numel() * SizeOf(dtype); }
  };

  explicit SafetensorsFile(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return file_.path(); }
  const std::map<std::string, Entry>& entries() const { return entries_; }
  const Metadata& metadata() const { return metadata_; }

  // Fails unless the file has this tensor, in this shape.
  const Entry& Find(const std::string& name, const Shape& shape) const;
  // `to` has the stored shape, and any dtype, strides and device.
  void Read(const std::string& name, const Tensor& to) const;
  // For a stored tensor that is the box `stored` of a larger one: fills what the piece `to` has of it.
  void Read(const std::string& name, const nn::Box& stored, const nn::Piece& to) const;
  // The values as stored.
  std::string_view Bytes(const Entry& entry) const {
    return file_.bytes().substr(entry.offset, entry.bytes());
  }

 private:
  MappedFile file_;
  std::map<std::string, Entry> entries_;
  Metadata metadata_;
};

// A tensor that is made only when its turn comes to be written, and is then converted to `dtype`.
struct LazyTensor {
  DType dtype;
  Shape shape;
  std::function<Tensor()> make;
};

// Replaces `path` atomically. The tensors may have any strides and be on any device.
void WriteSafetensors(const std::filesystem::path& path, const std::map<std::string, Tensor>& tensors,
                      const Metadata& metadata = {});
void WriteLazySafetensors(const std::filesystem::path& path, const std::map<std::string, LazyTensor>& tensors,
                          const Metadata& metadata = {}, const AtomicFile::Observer& observer = {});

}  // namespace infini_train::io
