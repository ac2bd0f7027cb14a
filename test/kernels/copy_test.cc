#include "infini_train/kernels/raw.h"
#include "test/support/tensors.h"

namespace infini_train {
namespace {

RUN_ON_EACH_DEVICE(CopyTest);

TEST_P(CopyTest, TransposesMatricesOfSeveralTiles) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    const auto draw = [&](int index, int64_t limit) {
      return 1 + static_cast<int64_t>(RandomKey(seed).Bits(index) % limit);
    };
    const int64_t batch = draw(0, 3), rows = 60 + draw(1, 100), columns = draw(2, 150);
    const DType dtype = std::array{DType::kFloat32, DType::kInt64, DType::kInt32}[seed % 3];
    const Tensor stored = Reshape(Arange(batch * columns * rows, dtype, device()), {batch, columns, rows});
    const std::vector<float> copied =
        raw::Clone(raw::Transpose(stored), DType::kFloat32, device()).ToVector();
    for (int64_t i = 0; i < std::ssize(copied); ++i) {
      const int64_t matrix = i / columns / rows, row = i / columns % rows, column = i % columns;
      ASSERT_EQ(copied[i], (matrix * columns + column) * rows + row) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace infini_train
