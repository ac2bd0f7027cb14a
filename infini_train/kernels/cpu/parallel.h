#pragma once

#include <algorithm>
#include <cstdint>

#include "infini_train/core/shape.h"

namespace infini_train::kernels::cpu {

// Calls `body(begin, end)` for consecutive chunks of [0, count), on all threads. Chunks depend only on the
// arguments, so sums that are taken per chunk do not depend on the number of threads. `body` must not throw.
template <typename Body>
void ParallelFor(int64_t count, int64_t chunk, const Body& body) {
  if (count <= chunk) return body(int64_t{0}, count);
#pragma omp parallel for schedule(dynamic)
  for (int64_t begin = 0; begin < count; begin += chunk) body(begin, std::min(begin + chunk, count));
}

// How many items of `elements` each make a chunk that is worth handing to a thread.
inline int64_t ChunkOf(int64_t elements) { return CeilDiv(1 << 15, elements); }

}  // namespace infini_train::kernels::cpu
