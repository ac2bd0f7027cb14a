#include "infini_train/kernels/raw.h"
#include "test/support/tensors.h"

namespace infini_train {
namespace {

RUN_ON_EACH_DEVICE(MatmulTest);

// The libraries behind the kernel choose among many paths by size and layout, so sample widely.
TEST_P(MatmulTest, RandomSizesAndLayoutsMatchFloat64) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    uint64_t draws = 0;
    const auto draw = [&](int64_t limit) {
      return static_cast<int64_t>(RandomKey(seed).Bits(draws++) % limit);
    };
    const auto draw_size = [&] { return RoundUp(1 + draw(draw(2) == 0 ? 48 : 300), draw(2) == 0 ? 1 : 32); };
    const int64_t batch = draw(5) == 0 ? 3 : 1, m = draw_size(), k = draw_size(), n = draw_size();
    const auto matrices = [&](int64_t rows, int64_t columns, DType dtype, bool transposed) {
      if (transposed) std::swap(rows, columns);
      const Tensor wider =
          Normal({batch, rows, columns + 8 * draw(2)}, RandomKey(draw(1000)), 1, dtype, device());
      return transposed ? raw::Transpose(raw::Narrow(wider, 2, 0, columns))
                        : raw::Narrow(wider, 2, 0, columns);
    };
    const DType dtype = draw(4) == 0 ? DType::kFloat32 : DType::kBFloat16;
    const Tensor a = matrices(m, k, dtype, draw(2) == 0), b = matrices(k, n, dtype, draw(2) == 0);
    const raw::Destination out{matrices(m, n, draw(2) == 0 ? dtype : DType::kFloat32, false), draw(2) == 0};
    const Tensor bias =
        batch == 1 && draw(2) == 0 ? Normal({n}, RandomKey(seed), 1, out.tensor.dtype(), device()) : Tensor();

    const auto exact = [](const Tensor& x) { return raw::Clone(x, DType::kFloat64, Device::Cpu()); };
    Tensor expected = Matmul(exact(a), exact(b));
    if (out.accumulate) expected = expected + exact(out.tensor);
    if (bias.defined()) expected = expected + exact(bias);
    raw::MatmulInto(out, a, b, bias);
    ASSERT_LT(RelativeError(out.tensor, expected), IsHalf(out.tensor.dtype()) ? 1e-2 : 1e-5)
        << "seed " << seed << ": " << m << "x" << k << "x" << n;
  }
}

}  // namespace
}  // namespace infini_train
