#include "infini_train/core/allocator.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <tuple>

#if __has_include(<sanitizer/asan_interface.h>)  // The linter has none.
#include <sanitizer/asan_interface.h>
#endif

#include "infini_train/core/backend.h"
#include "infini_train/core/error.h"
#include "infini_train/core/repeated_work.h"
#include "infini_train/core/shape.h"

namespace infini_train {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kBlockAlignment = 256;
constexpr int64_t kSegmentAlignment = 2 * kMiB;
constexpr int64_t kSmallBlockLimit = 256 << 10;
constexpr int64_t kSharedSegmentBytes = 32 * kMiB;

// Gives each tensor a segment of its own size, since compute-sanitizer sees only the bounds of those.
bool IsExact() {
  static const bool is_exact = std::getenv("INFINI_TRAIN_EXACT_ALLOCATIONS") != nullptr;
  return is_exact;
}

int64_t SegmentBytes(const CachingAllocator::Block& request) {
  if (IsExact()) return request.bytes;
  const bool shares = !request.small && request.bytes < kSharedSegmentBytes / 4;
  return shares ? kSharedSegmentBytes : RoundUp(request.bytes, kSegmentAlignment);
}

// AddressSanitizer sees only whole segments, unless it is told which of their bytes are in use.
void MarkUsed([[maybe_unused]] Device device, [[maybe_unused]] const CachingAllocator::Block& block,
              [[maybe_unused]] int64_t used_bytes) {
#ifdef ASAN_POISON_MEMORY_REGION
  if (device != Device::Cpu()) return;
  ASAN_POISON_MEMORY_REGION(block.data + used_bytes, block.bytes - used_bytes);
  ASAN_UNPOISON_MEMORY_REGION(block.data, used_bytes);
#endif
}

double InGiB(int64_t bytes) { return static_cast<double>(bytes) / (1 << 30); }

}  // namespace

bool CachingAllocator::ByPoolAndSize::operator()(const Block* a, const Block* b) const {
  return std::tie(a->stream, a->small, a->bytes, a->data) < std::tie(b->stream, b->small, b->bytes, b->data);
}

CachingAllocator& CachingAllocator::Of(Device device) {
  // Never destroyed: static tensors may outlive any order of destruction that we could pick.
  static auto* const allocators = new std::map<Device, CachingAllocator*>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  CachingAllocator*& allocator = (*allocators)[device];
  if (allocator == nullptr) allocator = new CachingAllocator(device);
  return *allocator;
}

CachingAllocator::Block* CachingAllocator::Allocate(int64_t bytes) {
  const Block request{.bytes = RoundUp(std::max<int64_t>(bytes, 1), IsExact() ? 1 : kBlockAlignment),
                      .stream = Stream::Current(device_).handle,
                      .small = bytes <= kSmallBlockLimit};
  const std::lock_guard lock(mutex_);
  Block* block = TakeCached(request);
  if (block == nullptr) block = NewSegment(request);

  if (block->bytes > request.bytes) {
    auto* rest = new Block(*block);
    rest->data += request.bytes;
    rest->bytes -= request.bytes;
    rest->free = true;
    rest->previous = block;
    if (rest->next != nullptr) rest->next->previous = rest;
    free_blocks_.insert(rest);
    block->bytes = request.bytes;
    block->next = rest;
  }
  block->free = false;
  MarkUsed(device_, *block, bytes);
  stats_.used += block->bytes;
  stats_.peak_used = std::max(stats_.peak_used, stats_.used);
  return block;
}

void CachingAllocator::Free(Block* block) {
  const std::lock_guard lock(mutex_);
  MarkUsed(device_, *block, 0);
  stats_.used -= block->bytes;
  if (block->next != nullptr && block->next->free) {
    free_blocks_.erase(block->next);
    AbsorbNext(block);
  }
  if (block->previous != nullptr && block->previous->free) {
    block = block->previous;
    free_blocks_.erase(block);
    AbsorbNext(block);
  }
  block->free = true;
  free_blocks_.insert(block);
}

CachingAllocator::Block* CachingAllocator::TakeCached(Block request) {
  const auto best = free_blocks_.lower_bound(&request);
  if (best == free_blocks_.end() || (*best)->stream != request.stream || (*best)->small != request.small) {
    return nullptr;
  }
  if (IsExact() && (*best)->bytes != request.bytes) return nullptr;
  return free_blocks_.extract(best).value();
}

CachingAllocator::Block* CachingAllocator::NewSegment(const Block& request) {
  const int64_t bytes = SegmentBytes(request);
  // Shapes that keep growing leave segments behind that will never fit again. This bounds them.
  const int64_t needed = std::max(stats_.peak_used, stats_.used + bytes);
  if (stats_.reserved + bytes > 2 * (needed + kSharedSegmentBytes)) ReleaseUnusedSegments();

  Backend& backend = BackendOf(device_);
  void* memory = backend.Allocate(device_.index, bytes);
  if (memory == nullptr) {
    ReleaseUnusedSegments();
    memory = backend.Allocate(device_.index, bytes);
  }
  if (memory == nullptr) {
    throw OutOfMemory(fmt::format("{} is out of memory: needed {:.2f} GiB more, with {:.2f} GiB in use",
                                  device_, InGiB(bytes), InGiB(stats_.used)));
  }
  stats_.reserved += bytes;
  stats_.peak_reserved = std::max(stats_.peak_reserved, stats_.reserved);
  return new Block{.data = static_cast<std::byte*>(memory),
                   .bytes = bytes,
                   .stream = request.stream,
                   .small = request.small};
}

void CachingAllocator::ReleaseUnusedSegments() {
  if (RepeatedWork::IsRecording()) return;  // The graph will need what its first kernels have freed.
  std::erase_if(free_blocks_, [&](Block* block) {
    if (block->previous != nullptr || block->next != nullptr) return false;
    MarkUsed(device_, *block, block->bytes);
    BackendOf(device_).Free(device_.index, block->data, block->bytes);
    stats_.reserved -= block->bytes;
    delete block;
    return true;
  });
}

void CachingAllocator::AbsorbNext(Block* block) {
  Block* next = block->next;
  block->bytes += next->bytes;
  block->next = next->next;
  if (block->next != nullptr) block->next->previous = block;
  delete next;
}

bool CachingAllocator::AreFree(const std::vector<Extent>& extents) const {
  const std::lock_guard lock(mutex_);
  std::map<const std::byte*, const std::byte*> starts_by_end;
  for (const Block* block : free_blocks_) starts_by_end[block->data + block->bytes] = block->data;
  return std::all_of(extents.begin(), extents.end(), [&](const Extent& extent) {
    const auto block = starts_by_end.lower_bound(extent.second);
    return block != starts_by_end.end() && block->second <= extent.first;
  });
}

void CachingAllocator::ReleaseCache() {
  const std::lock_guard lock(mutex_);
  ReleaseUnusedSegments();
}

MemoryStats CachingAllocator::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void CachingAllocator::ResetPeaks() {
  const std::lock_guard lock(mutex_);
  stats_.peak_used = stats_.used;
  stats_.peak_reserved = stats_.reserved;
}

}  // namespace infini_train
