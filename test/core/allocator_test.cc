#include "infini_train/core/allocator.h"

#include "test/support/errors.h"
#include "test/support/tensors.h"

namespace infini_train {
namespace {

RUN_ON_EACH_DEVICE(AllocatorTest);

TEST_P(AllocatorTest, LiveBlocksNeverOverlapAndAllMemoryComesBack) {
  CachingAllocator& allocator = CachingAllocator::Of(device());
  allocator.ReleaseCache();
  const MemoryStats before = allocator.stats();
  std::vector<Tensor> slots(40);
  for (int round = 0; round < 600; ++round) {
    const RandomKey key(round);
    const int64_t slot = key.Bits(0) % slots.size();
    if (slots[slot].defined()) {
      ASSERT_EQ(Mean(slots[slot]).Item(), slot);
    }
    slots[slot] = Full({int64_t{1} << key.Bits(1) % 19}, slot, DType::kFloat32, device());
  }
  slots.clear();
  allocator.ReleaseCache();
  EXPECT_EQ(allocator.stats().used, before.used);
  EXPECT_EQ(allocator.stats().reserved, before.reserved);
}

TEST_P(AllocatorTest, ForwardsOfGrowingShapesUseBoundedMemory) {
  CachingAllocator& allocator = CachingAllocator::Of(device());
  allocator.ReleaseCache();
  allocator.ResetPeaks();
  const Tensor weight = Ones({1024, 4}, DType::kFloat32, device()).set_requires_grad();
  const NoGrad no_grad;
  for (int64_t rows = 2048; rows < 16384; rows += 300) {
    ASSERT_FLOAT_EQ(Mean(Linear(Ones({rows, 4}, DType::kFloat32, device()), weight)).Item(), 4);
  }
  // Keeping every size would take 900 MiB.
  EXPECT_LT(allocator.stats().peak_reserved, 2 * allocator.stats().peak_used + (80 << 20));
}

TEST_P(AllocatorTest, RunningOutSaysHowMuchWasNeeded) {
  EXPECT_ERROR(Tensor::Empty({int64_t{1} << 44}, DType::kUInt8, device()),
               "out of memory: needed 16384.00 GiB more");
  EXPECT_EQ(Sum(Ones({3}, DType::kFloat32, device())).Item(), 3);
}

}  // namespace
}  // namespace infini_train
