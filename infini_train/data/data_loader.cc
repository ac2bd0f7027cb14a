#include "infini_train/data/data_loader.h"

#include <condition_variable>
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "infini_train/autograd/mode.h"
#include "infini_train/core/threads.h"
#include "infini_train/ops/copy.h"
#include "infini_train/ops/create.h"

namespace infini_train::data {

// Workers claim batches in order, and stay at most two each ahead of the consumer.
class DataLoader::Pass::Prefetcher {
 public:
  Prefetcher(const DataLoader& loader, int64_t epoch) : loader_(loader), count_(loader.size()) {
    const DataLoaderOptions& options = loader.options_;
    const int64_t size = loader.dataset_->size();
    order_ = options.shuffle ? RandomPermutation(size, RandomKey(options.seed).Fold(epoch)) : Arange(size);
    for (int i = 0; i < options.workers; ++i)
      workers_.emplace_back([this](const std::stop_token& stop) { Work(stop); });
  }

  bool has_next() const { return taken_ < count_; }

  Sample Take() {
    if (workers_.empty()) return Make(taken_++);
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return made_.contains(taken_); });
    std::future<Sample> batch = std::move(made_.extract(taken_++).mapped());
    changed_.notify_all();
    return batch.get();
  }

 private:
  Sample Make(int64_t batch) const {
    const autograd::ModeGuard plain({.record = false});
    const int64_t size = loader_.options_.batch_size;
    const int64_t first = batch * size;
    return loader_.dataset_->GetBatch(
        {order_.data<int64_t>() + first, static_cast<size_t>(std::min(size, order_.numel() - first))});
  }

  void Work(const std::stop_token& stop) {
    SetThreadCount(1);  // A team of its own would compete with the training's.
    const int64_t ahead = 2 * loader_.options_.workers;
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return claimed_ < taken_ + ahead; }) && !stop.stop_requested() &&
           claimed_ < count_) {
      const int64_t batch = claimed_++;
      lock.unlock();
      std::packaged_task<Sample()> task([&] { return Make(batch); });
      task();
      lock.lock();
      made_[batch] = task.get_future();
      changed_.notify_all();
    }
  }

  const DataLoader loader_;
  const int64_t count_;
  Tensor order_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  int64_t claimed_ = 0;
  int64_t taken_ = 0;
  std::map<int64_t, std::future<Sample>> made_;
  std::vector<std::jthread> workers_;  // Last, so that they stop first.
};

DataLoader::Pass::Pass(const DataLoader& loader, int64_t epoch)
    : prefetcher_(std::make_unique<Prefetcher>(loader, epoch)), device_(loader.options_.device) {}

DataLoader::Pass::~Pass() = default;

void DataLoader::Pass::Advance() {
  is_over_ = !prefetcher_->has_next();
  batch_ = is_over_ ? Sample() : prefetcher_->Take();
  for (Tensor& part : batch_) part = To(part, device_);
}

DataLoader::DataLoader(std::shared_ptr<const SampleDataset> dataset, const DataLoaderOptions& options)
    : dataset_(std::move(dataset)), options_(options) {
  INFINI_CHECK(dataset_ != nullptr, "a DataLoader needs a dataset");
  INFINI_CHECK(options.batch_size > 0, "the batch size must be positive, not {}", options.batch_size);
  INFINI_CHECK(options.workers >= 0 && options.workers <= 1024,
               "a DataLoader takes 0 to 1024 workers, not {}", options.workers);
}

int64_t DataLoader::size() const {
  const int64_t examples = dataset_->size();
  return examples / options_.batch_size +
         (!options_.drop_last && examples % options_.batch_size != 0 ? 1 : 0);
}

}  // namespace infini_train::data
