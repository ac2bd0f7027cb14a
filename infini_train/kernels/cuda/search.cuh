#pragma once

namespace infini_train::kernels::cuda {

// The first index in [begin, end) at which `holds` fails, or `end`; it must hold up to there and fail from
// there on. Strides double and then halve, so a short run costs few reads.
template <typename Index, typename Predicate>
__device__ Index EndOfRun(Index begin, Index end, const Predicate& holds) {
  Index stride = 1;
  for (; begin + stride <= end && holds(begin + stride - 1); stride *= 2) begin += stride;
  while ((stride /= 2) > 0) {
    if (begin + stride <= end && holds(begin + stride - 1)) begin += stride;
  }
  return begin;
}

}  // namespace infini_train::kernels::cuda
