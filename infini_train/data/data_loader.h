#pragma once

#include <iterator>
#include <memory>

#include "infini_train/data/samples.h"

namespace infini_train::data {

struct DataLoaderOptions {
  int64_t batch_size = 1;
  bool shuffle = false;
  uint64_t seed = 0;
  // Leaves out a last batch that is smaller than the others.
  bool drop_last = false;
  // Threads that prepare batches ahead, two each. With 0, each is made when it is asked for.
  int workers = 1;
  // Where the batches arrive.
  Device device;
};

// Batches of a dataset. Their order depends on the seed and the epoch alone, never on the workers.
//
//   for (const data::Sample& batch : loader.Epoch(epoch)) ...
class DataLoader {
 public:
  // One pass, to be iterated once. What the dataset throws comes out in its batch's turn.
  class Pass {
   public:
    struct Iterator {
      const Sample& operator*() const { return pass->batch_; }
      void operator++() const { pass->Advance(); }
      bool operator==(std::default_sentinel_t /*end*/) const { return pass->is_over_; }
      Pass* pass;
    };

    Pass(const DataLoader& loader, int64_t epoch);
    ~Pass();

    Iterator begin() {
      Advance();
      return {this};
    }
    static std::default_sentinel_t end() { return {}; }

   private:
    class Prefetcher;

    void Advance();

    std::unique_ptr<Prefetcher> prefetcher_;
    Device device_;
    Sample batch_;
    bool is_over_ = false;
  };

  DataLoader(std::shared_ptr<const SampleDataset> dataset, const DataLoaderOptions& options);

  // The batches in an epoch.
  int64_t size() const;
  Pass Epoch(int64_t epoch = 0) const { return {*this, epoch}; }

 private:
  std::shared_ptr<const SampleDataset> dataset_;
  DataLoaderOptions options_;
};

}  // namespace infini_train::data
