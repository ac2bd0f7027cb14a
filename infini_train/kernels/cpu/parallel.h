#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "infini_train/core/shape.h"

namespace infini_train::kernels::cpu {

void ShareChunks(int64_t count, int64_t chunk, const std::function<void(int64_t, int64_t)>& body);

// Calls `body(begin, end)` for consecutive chunks of [0, count), on all threads. Chunks depend only on the
// arguments, so sums that are taken per chunk do not depend on the number of threads. `body` must not throw.
template <typename Body>
void ParallelFor(int64_t count, int64_t chunk, const Body& body) {
  if (count <= chunk) return body(int64_t{0}, count);
  ShareChunks(count, chunk, std::cref(body));
}

// How many items of `elements` each make a chunk that is worth handing to a thread.
inline int64_t ChunkOf(int64_t elements) { return CeilDiv(1 << 15, elements); }

}  // namespace infini_train::kernels::cpu
