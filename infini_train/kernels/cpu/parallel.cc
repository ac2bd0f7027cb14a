#include "infini_train/kernels/cpu/parallel.h"

#include <atomic>
#include <vector>

#include "infini_train/core/threads.h"

namespace infini_train::kernels::cpu {

// Each thread starts on a stretch of its own, which the last kernel probably left in its cache, and then
// helps those that lag. OpenMP's schedules do only one or the other.
void ShareChunks(int64_t count, int64_t chunk, const std::function<void(int64_t, int64_t)>& body) {
  struct alignas(64) Stretch {
    std::atomic<int64_t> taken;
  };
  const int threads = ThreadCount();
  const int64_t chunks = CeilDiv(count, chunk);
  std::vector<Stretch> stretches(threads);
#pragma omp parallel for schedule(static, 1)
  for (int thread = 0; thread < threads; ++thread) {
    for (int i = 0; i < threads; ++i) {
      const int owner = (thread + i) % threads;
      const int64_t first = CeilDiv(chunks * owner, threads), end = CeilDiv(chunks * (owner + 1), threads);
      std::atomic<int64_t>& taken = stretches[owner].taken;
      // Reading first leaves a finished stretch's cache line shared.
      while (first + taken < end) {
        const int64_t next = first + taken++;
        if (next < end) body(next * chunk, std::min((next + 1) * chunk, count));
      }
    }
  }
}

}  // namespace infini_train::kernels::cpu
