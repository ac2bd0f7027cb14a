#include "infini_train/io/dlpack.h"

#include <dlpack/dlpack.h>

#include "test/support/errors.h"
#include "test/support/tensors.h"

namespace infini_train {
namespace {

RUN_ON_EACH_DEVICE(DlpackTest);

TEST_P(DlpackTest, SharesMemoryBothWays) {
  for (DType dtype : {DType::kBool, DType::kInt64, DType::kBFloat16, DType::kFloat32}) {
    const Tensor x = Zeros({2, 3}, dtype, device());
    const Tensor back = io::FromDlpack(io::ToDlpack(Transpose(Slice(x, 1, 1))));
    EXPECT_EQ(back.dtype(), dtype);
    Fill(Select(back, 0, 1), 1);
    EXPECT_THAT(x.ToVector(), testing::ElementsAre(0, 0, 1, 0, 0, 1));
    EXPECT_EQ(x.storage().use_count(), 2);
  }
}

TEST(Dlpack, KeepsForeignMemoryUntilTheLastViewGoes) {
  std::array<float, 5> values = {9, 1, 2, 3, 4};
  std::array<int64_t, 2> shape = {2, 2};
  int deletions = 0;
  DLManagedTensor managed = {
      {values.data(), {kDLCPU, 0}, 2, {kDLComplex, 64, 1}, shape.data(), nullptr, sizeof(float)},
      &deletions,
      [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  EXPECT_ERROR(io::FromDlpack(&managed), "type code 5");
  managed.dl_tensor.dtype = {kDLFloat, 32, 1};
  Tensor column = Select(io::FromDlpack(&managed), 1, 1);
  EXPECT_THAT(column.ToVector(), testing::ElementsAre(2, 4));
  EXPECT_EQ(deletions, 0);
  column = {};
  EXPECT_EQ(deletions, 1);
}

}  // namespace
}  // namespace infini_train
