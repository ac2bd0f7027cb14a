#include "infini_train/data/loader.h"

#include <bit>
#include <utility>

#include "infini_train/core/error.h"
#include "infini_train/core/random.h"

namespace infini_train::data {
namespace {

// Where a random permutation of [0, size) sends `index`, without building the permutation. A Feistel network
// permutes a power of four that covers `size`, and is applied again until it lands inside.
int64_t PermuteIndex(uint64_t index, uint64_t size, RandomKey key) {
  constexpr uint64_t kRounds = 8;
  const int half_bits = static_cast<int>(std::bit_width(size) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  do {
    for (uint64_t round = 0; round < kRounds; ++round) {
      const uint64_t low = index & mask;
      index = low << half_bits | ((index >> half_bits) ^ (key.Bits(low * kRounds + round) & mask));
    }
  } while (index >= size);
  return static_cast<int64_t>(index);
}

}  // namespace

Loader::Loader(std::shared_ptr<const Dataset> dataset, LoaderOptions options)
    : dataset_(std::move(dataset)), options_(options) {}

Batch Loader::Load(int64_t first_sequence, int64_t count) const {
  INFINI_CHECK(first_sequence >= 0 && count >= 0, "cannot load {} sequences from number {}", count,
               first_sequence);
  const int64_t size = dataset_->size();
  const RandomKey key = RandomKey(options_.seed).Fold("shuffle");
  Batch batch;
  for (int64_t sequence = first_sequence; sequence < first_sequence + count; ++sequence) {
    const int64_t index = sequence % size;
    dataset_->AppendTo(batch,
                       options_.shuffle ? PermuteIndex(index, size, key.Fold(sequence / size)) : index);
  }
  return batch;
}

}  // namespace infini_train::data
