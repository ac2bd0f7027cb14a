#include "infini_train/core/repeated_work.h"

#include "test/support/errors.h"
#include "test/support/tensors.h"

namespace infini_train {
namespace {

RUN_ON_EACH_DEVICE(RepeatedWorkTest);

TEST_P(RepeatedWorkTest, ReplaysSeeNewInputsAndCountAsWrites) {
  const Tensor input = Zeros({1000}, DType::kFloat32, device());
  const Tensor total = Zeros({}, DType::kFloat32, device());
  int calls = 0;
  RepeatedWork work(device(), [&] {
    ++calls;
    AddInto(total, Mean(input * input));
  });
  for (int i = 1; i <= 5; ++i) {
    Fill(input, i);
    const uint64_t version = total.storage()->version();
    work.Run();
    EXPECT_GT(total.storage()->version(), version);
  }
  EXPECT_EQ(total.Item(), 55);
  EXPECT_EQ(calls, device() == Device::Cpu() ? 5 : 2);
}

TEST_P(RepeatedWorkTest, NeverOverwritesATensorThatTookItsTemporariesPlace) {
  const Tensor x = Ones({1 << 20}, DType::kFloat32, device());
  RepeatedWork work(device(), [&] { CopyInto(x, x + 1); });
  std::vector<Tensor> bystanders;
  for (int i = 0; i < 12; ++i) {
    work.Run();
    if (i % 4 == 3) bystanders.push_back(Full(x.shape(), -1, DType::kFloat32, device()));
    if (i == 9) CachingAllocator::Of(device()).ReleaseCache();
  }
  EXPECT_EQ(Mean(x).Item(), 13);
  for (const Tensor& bystander : bystanders) EXPECT_EQ(Mean(bystander).Item(), -1);
}

TEST_P(RepeatedWorkTest, WorkThatTalksToTheHostIsCalledEveryTime) {
  const Tensor total = Zeros({1}, DType::kFloat32, device());
  float next = 0;
  RepeatedWork uploads(device(), [&] { AddInto(total, Floats({++next}, device())); });
  RepeatedWork reads(device(), [&] { next += total.Item(); });
  for (int i = 0; i < 4; ++i) uploads.Run();
  for (int i = 0; i < 4; ++i) reads.Run();
  EXPECT_EQ(next, 44);
}

TEST_P(RepeatedWorkTest, WorkThatRebindsATensorIsCalledEveryTime) {
  Tensor x = Ones({}, DType::kFloat32, device());
  RepeatedWork work(device(), [&] { x = x * 2; });
  for (int i = 0; i < 6; ++i) work.Run();
  EXPECT_EQ(x.Item(), 64);
}

TEST_P(RepeatedWorkTest, RecoversFromAnErrorWhileRecording) {
  const Tensor x = Zeros({}, DType::kFloat32, device());
  int calls = 0;
  RepeatedWork work(device(), [&] {
    const Tensor next = x + 1;
    INFINI_CHECK(++calls != 2, "the second call fails");
    CopyInto(x, next);
  });
  work.Run();
  EXPECT_ERROR(work.Run(), "the second call fails");
  for (int i = 0; i < 4; ++i) work.Run();
  EXPECT_EQ(x.Item(), 5);
}

TEST_P(RepeatedWorkTest, TuningLeavesResultsAsTheyWere) {
  for (DType dtype : {DType::kBFloat16, DType::kFloat32}) {
    const Tensor a = Normal({1024, 768}, RandomKey(1), 1, dtype, device());
    const Tensor b = Normal({1536, 768}, RandomKey(2), 1, dtype, device());
    const Tensor untuned = Linear(b, a);
    RepeatedWork(device(), [&] { Linear(Ones(b.shape(), dtype, device()), a); }).Run();
    EXPECT_EQ(RelativeError(Linear(b, a), untuned), 0);
  }
}

}  // namespace
}  // namespace infini_train
