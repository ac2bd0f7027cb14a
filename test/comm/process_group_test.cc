#include <atomic>
#include <future>
#include <vector>

#include <gtest/gtest.h>

#include "infini_train/comm/world.h"
#include "test/support/errors.h"
#include "test/support/tensors.h"

// Ranks as threads. programs/launcher_test.py checks each collective's values on every transport.
namespace infini_train::comm {
namespace {

using testing::ElementsAre;

void OnCpuRanks(int ranks, const std::function<void(const ProcessGroup&)>& body, double timeout = 60) {
  RunRanks({.device = "cpu", .threads = ranks, .timeout_seconds = timeout}, body);
}

TEST(ProcessGroup, SubgroupsKeepOrderAndWorkSideBySide) {
  OnCpuRanks(5, [](const ProcessGroup& world) {
    const ProcessGroup row = world.Split(world.rank() / 2), column = world.Split(world.rank() % 2);
    EXPECT_EQ(row.size(), world.rank() < 4 ? 2 : 1);
    EXPECT_EQ(column.rank(), world.rank() / 2);
    const Tensor a = Floats({1.0F * world.rank()}), b = Floats({1.0F * world.rank()});
    // Ranks may start the operations of different groups in different orders.
    std::vector<Work> works;
    if (world.rank() % 2 == 0) works.push_back(row.AllReduce(a));
    works.push_back(column.AllReduce(b));
    if (world.rank() % 2 == 1) works.push_back(row.AllReduce(a));
    for (Work& work : works) work.Wait();
    EXPECT_EQ(a.Item(), std::vector({1, 5, 4})[world.rank() / 2]);
    EXPECT_EQ(b.Item(), world.rank() % 2 == 0 ? 6 : 4);
    EXPECT_EQ(column.Split(column.rank() == 0).size(), column.rank() == 0 ? 1 : column.size() - 1);
  });
}

TEST(ProcessGroup, AnOperationReturnsBeforeTheOthersHaveStartedIt) {
  std::promise<void> started;
  OnCpuRanks(2, [&](const ProcessGroup& world) {
    if (world.rank() == 1) started.get_future().wait();
    const Tensor x = Floats({1, 2});
    {
      const Work unwaited = world.AllReduce(x);
      if (world.rank() == 0) started.set_value();
    }
    EXPECT_THAT(x.ToVector(), ElementsAre(2, 4));
  });
}

TEST(ProcessGroup, GathersBytesOfAnyLength) {
  OnCpuRanks(3, [](const ProcessGroup& world) {
    EXPECT_THAT(world.AllGatherBytes(std::string(world.rank(), '\0')),
                ElementsAre("", std::string(1, '\0'), std::string(2, '\0')));
  });
}

TEST(ProcessGroup, RoundedSumsHaveTheSameBitsOnAllRanks) {
  OnCpuRanks(3, [](const ProcessGroup& world) {
    const Tensor x = To(To(RandomIds({1001}, 1 << 20, world.rank()), DType::kFloat32), DType::kBFloat16);
    world.AllReduce(x).Wait();
    const std::string bits(static_cast<const char*>(x.data()), x.bytes());
    EXPECT_THAT(world.AllGatherBytes(bits), testing::Each(bits));
  });
}

TEST(ProcessGroup, RefusesWrongArguments) {
  OnCpuRanks(2, [](const ProcessGroup& world) {
    const Tensor x = Floats({1, 2, 3, 4});
    EXPECT_ERROR(world.AllReduce(x.Alias({2}, {2}, 0)).Wait(), "contiguous");
    EXPECT_ERROR(world.AllReduce(To(x, DType::kBool)).Wait(), "bool");
    EXPECT_ERROR(world.Broadcast(x, 2).Wait(), "no rank 2");
    EXPECT_ERROR(world.AllGather(x, Floats({1})).Wait(), "is not 2 times");
    EXPECT_ERROR(world.ReduceScatter(x.Alias({2}, {1}, 1), x).Wait(), "overlaps");
    EXPECT_ERROR(world.AllToAll(x, x).Wait(), "overlaps");
    EXPECT_ERROR(world.Send(x, world.rank()).Wait(), "its own peer");
  });
  EXPECT_ERROR(OnCpuRanks(0, {}), "1 to 1024 ranks");
  EXPECT_ERROR(OnCpuRanks(2, {}, 0), "timeout");
}

TEST(ProcessGroup, TheFirstFailureEndsAllRanksAndIsThrown) {
  std::atomic<int> survivors = 0;
  const auto body = [&](const ProcessGroup& world) {
    const ProcessGroup other = world.Split(0);
    if (world.rank() == 2) {
      const Work never_matched = other.AllReduce(Floats({1}));
      Fail("the cause");
    }
    world.Barrier();
    ++survivors;
  };
  EXPECT_ERROR(OnCpuRanks(4, body, 1e5), "the cause");
  EXPECT_EQ(survivors, 0);
}

TEST(ProcessGroup, AnOperationThatNoOneMatchesTimesOut) {
  std::promise<void> gave_up;
  const auto body = [&](const ProcessGroup& world) {
    if (world.rank() == 1) return gave_up.get_future().wait();
    EXPECT_ERROR(world.Receive(Floats({0}), 1).Wait(), "[exchange] another rank failed or did not answer");
    gave_up.set_value();
  };
  EXPECT_THROW(OnCpuRanks(2, body, 1), PeerError);
}

}  // namespace
}  // namespace infini_train::comm
