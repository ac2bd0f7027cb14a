#include "infini_train/kernels/cpu/scratch.h"

#include <memory>

#include <sys/mman.h>

namespace infini_train::kernels::cpu {
namespace {

// Huge pages spread evenly over a cache's sets. What does not fit in them comes from the heap.
struct alignas(2 << 20) ThreadPages {
  ThreadPages() { madvise(bytes, sizeof(bytes), MADV_HUGEPAGE); }
  std::byte bytes[8 << 20];
};

ThreadPages* PagesOfThread() {
  thread_local const auto pages = std::make_unique<ThreadPages>();
  return pages.get();
}

}  // namespace

Scratch::Scratch() : memory_(PagesOfThread(), sizeof(ThreadPages)) {}

}  // namespace infini_train::kernels::cpu
