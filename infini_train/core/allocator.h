#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "infini_train/core/device.h"
#include "infini_train/core/stream.h"

namespace infini_train {

struct MemoryStats {
  int64_t used = 0;  // Bytes in live tensors.
  int64_t peak_used = 0;
  int64_t reserved = 0;  // Bytes taken from the device, the cache included.
  int64_t peak_reserved = 0;
};

// Carves blocks out of large segments of one device's memory, by best fit, and merges neighbours when
// they are freed. A steady training step takes nothing from the system. Each stream has its own pool:
// see Note [Streams and memory].
class CachingAllocator {
 public:
  struct Block {
    std::byte* data = nullptr;
    int64_t bytes = 0;
    void* stream = nullptr;
    bool small = false;  // Small blocks have segments of their own, so that they never pin a large one.
    bool free = false;
    Block* previous = nullptr;  // Neighbours within the segment.
    Block* next = nullptr;
  };

  static CachingAllocator& Of(Device device);

  // For use on the current stream. Throws OutOfMemory.
  Block* Allocate(int64_t bytes);
  void Free(Block* block);

  // Whether all of these address ranges are in the cache, and so belong to no tensor.
  using Extent = std::pair<const std::byte*, const std::byte*>;
  bool AreFree(const std::vector<Extent>& extents) const;

  // Hands unused segments back to the system.
  void ReleaseCache();

  MemoryStats stats() const;
  void ResetPeaks();

 private:
  struct ByPoolAndSize {
    bool operator()(const Block* a, const Block* b) const;
  };

  explicit CachingAllocator(Device device) : device_(device) {}

  Block* TakeCached(Block request);
  Block* NewSegment(const Block& request);
  void ReleaseUnusedSegments();
  static void AbsorbNext(Block* block);

  const Device device_;
  mutable std::mutex mutex_;
  std::set<Block*, ByPoolAndSize> free_blocks_;
  MemoryStats stats_;
};

}  // namespace infini_train
