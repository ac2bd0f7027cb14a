#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "infini_train/core/allocator.h"
#include "infini_train/core/dtype.h"

namespace infini_train {

// The memory behind a tensor and all its views.
class Storage {
 public:
  // The same elements in another dtype: see Note [Mirrors] in kernels/raw.h.
  struct Mirror {
    std::shared_ptr<Storage> storage;
    DType dtype = DType::kFloat32;
    uint64_t version = 0;  // The original's version when the mirror was last written.
  };

  Storage(int64_t bytes, Device device)
      : bytes_(bytes),
        device_(device),
        allocator_(device == Device::Meta() ? nullptr : &CachingAllocator::Of(device)),
        block_(allocator_ != nullptr ? allocator_->Allocate(bytes) : nullptr) {}
  // Borrows memory, and keeps `owner` until no tensor uses it.
  Storage(void* data, int64_t bytes, Device device, const std::shared_ptr<void>& owner)
      : bytes_(bytes),
        device_(device),
        allocator_(nullptr),
        block_(nullptr),
        borrowed_(owner, static_cast<std::byte*>(data)) {}
  ~Storage() {
    if (block_ != nullptr) allocator_->Free(block_);
  }
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  int64_t bytes() const { return bytes_; }
  Device device() const { return device_; }

  const std::byte* data() const { return address(); }
  // Counts as a write.
  std::byte* mutable_data() {
    version_.fetch_add(1, std::memory_order_relaxed);
    return address();
  }
  // Rises with each write, which is how saved tensors and mirrors learn that they are out of date.
  uint64_t version() const { return version_.load(std::memory_order_relaxed); }

  Mirror& mirror() { return mirror_; }

 private:
  std::byte* address() const {
    if (borrowed_) return borrowed_.get();
    INFINI_CHECK(block_ != nullptr, "this tensor has only a shape; call Initialize on its module first");
    return block_->data;
  }

  const int64_t bytes_;
  const Device device_;
  CachingAllocator* const allocator_;
  CachingAllocator::Block* const block_;
  const std::shared_ptr<std::byte> borrowed_;
  std::atomic<uint64_t> version_ = 0;
  Mirror mirror_;
};

}  // namespace infini_train
