#pragma once

#include <cstdint>
#include <memory>

#include "infini_train/data/batch.h"
#include "infini_train/data/dataset.h"

namespace infini_train::data {

struct LoaderOptions {
  bool shuffle = true;
  uint64_t seed = 0;
};

// A dataset repeated without end, in a fresh order on each pass. It has no state: a run's place in the data
// is one integer, and ranks and micro-batches may divide a step's sequences in any way.
class Loader {
 public:
  Loader(std::shared_ptr<const Dataset> dataset, LoaderOptions options);

  // `first_sequence` counts from the start of the run, across passes.
  Batch Load(int64_t first_sequence, int64_t count) const;

  const Dataset& dataset() const { return *dataset_; }

 private:
  std::shared_ptr<const Dataset> dataset_;
  LoaderOptions options_;
};

}  // namespace infini_train::data
