#include "infini_train/data/data_loader.h"

#include <atomic>
#include <thread>

#include "test/support/errors.h"
#include "test/support/tensors.h"

namespace infini_train {
namespace {

using Batches = std::vector<std::vector<float>>;

// Example i is the number i.
struct Counting : data::SampleDataset {
  explicit Counting(int64_t count, int64_t bad = -1) : count(count), bad(bad) {}
  int64_t size() const override { return count; }
  data::Sample Get(int64_t index) const override {
    ++fetched;
    INFINI_CHECK(index != bad, "example {} is damaged", index);
    return {Full({}, index)};
  }
  int64_t count, bad;
  mutable std::atomic<int> fetched = 0;
};

Batches FirstParts(const data::DataLoader& loader, int64_t epoch = 0) {
  Batches batches;
  for (const data::Sample& batch : loader.Epoch(epoch)) batches.push_back(batch[0].ToVector());
  EXPECT_EQ(std::ssize(batches), loader.size());
  return batches;
}

TEST(DataLoader, BatchesInOrder) {
  const auto five = std::make_shared<Counting>(5);
  EXPECT_EQ(FirstParts({five, {.batch_size = 2}}), (Batches{{0, 1}, {2, 3}, {4}}));
  EXPECT_EQ(FirstParts({five, {.batch_size = 2, .drop_last = true}}), (Batches{{0, 1}, {2, 3}}));
  EXPECT_EQ(FirstParts({std::make_shared<Counting>(0), {.workers = 3}}), Batches());
  EXPECT_ERROR(data::DataLoader(five, {.batch_size = 0}), "batch size");
}

TEST(DataLoader, ShufflesByTheSeedAndEpochAlone) {
  for (int64_t count : {20, 33, 100}) {
    const auto numbers = std::make_shared<Counting>(count);
    const auto tensors = std::make_shared<data::TensorDataset>(data::Sample{Arange(count)});
    const Batches serial = FirstParts({numbers, {7, true, 1, false, 0}}, 2);
    EXPECT_EQ(FirstParts({numbers, {7, true, 1, false, 4}}, 2), serial);
    EXPECT_EQ(FirstParts({tensors, {7, true, 1}}, 2), serial);
    EXPECT_NE(FirstParts({tensors, {7, true, 1}}, 3), serial);
    EXPECT_NE(FirstParts({tensors, {7, true, 2}}, 2), serial);
    std::vector<float> all;
    for (const auto& batch : serial) all.insert(all.end(), batch.begin(), batch.end());
    EXPECT_THAT(all, testing::UnorderedElementsAreArray(Arange(count).ToVector()));
  }
}

TEST(DataLoader, PrefetchesABoundedWayAndStopsEarly) {
  const auto numbers = std::make_shared<Counting>(1000);
  {
    auto pass = data::DataLoader(numbers, {.workers = 2}).Epoch();
    pass.begin();
    while (numbers->fetched < 5) std::this_thread::yield();
  }
  EXPECT_EQ(numbers->fetched, 5);
}

TEST(DataLoader, AnErrorComesOutInItsTurn) {
  const data::DataLoader loader(std::make_shared<Counting>(10, 6), {.batch_size = 2, .workers = 3});
  int64_t seen = 0;
  EXPECT_ERROR(for (const data::Sample& batch : loader.Epoch()) seen += batch[0].numel(),
               "example 6 is damaged");
  EXPECT_EQ(seen, 6);
}

}  // namespace
}  // namespace infini_train
