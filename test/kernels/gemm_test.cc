#include "infini_train/kernels/cpu/gemm.h"

#include <cstring>

#include "infini_train/core/threads.h"
#include "infini_train/kernels/raw.h"
#include "test/support/tensors.h"

namespace infini_train {
namespace {

using kernels::cpu::Matrices;
using kernels::cpu::Multiplier;

// What the bfloat16 instructions do, so that processors without them also test their layout.
void MultiplyPairsSlowly(const kernels::cpu::StripProduct& product) {
  const auto& [sums, left, right, accumulate, upcoming] = product;
  const auto value = [](const kernels::cpu::Strips& strips, int64_t row, int64_t column, int half) {
    const int64_t word = column / strips.width * strips.stride + row * strips.width + column % strips.width;
    return static_cast<float>(static_cast<const BFloat16*>(strips.data.data)[2 * word + half]);
  };
  const int64_t depth = 2 * left.padded_columns();
  for (int64_t i = 0; i < left.rows; ++i) {
    for (int64_t j = 0; j < right.columns; ++j) {
      float sum = accumulate ? sums.Row<float>(i)[j] : 0;
      for (int64_t k = 0; k < depth; ++k) sum += value(left, i, k / 2, k % 2) * value(right, k / 2, j, k % 2);
      sums.Row<float>(i)[j] = sum;
    }
  }
}

Tensor Multiplied(const Multiplier& multiplier, const Tensor& a, const Tensor& b, int parts) {
  Tensor product = Tensor::Empty({a.size(0), b.size(1)}, Widen(a.dtype()));
  const Matrices out = Matrices::Output(product);
  const auto finish = [&](const kernels::cpu::GemmRun& run) {
    const int64_t size = SizeOf(product.dtype());
    for (int part = 0; part < parts; ++part) {
      std::memcpy((run.In(out) + part * b.size(1) / parts).data,
                  run.Sums<char>() + part * run.part_stride * size, run.count * size);
    }
  };
  Gemm(multiplier, {1, {{Matrices::Input(a), Matrices::Input(b)}}, parts, {out}, finish});
  return product;
}

void ExpectRightProducts(Multiplier multiplier, int64_t longest_side) {
  multiplier.block_depth = 32;  // Small blocks give small products every kind of edge.
  multiplier.block_columns = 64;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    uint64_t draws = 0;
    const auto draw = [&](int64_t limit) {
      return static_cast<int64_t>(RandomKey(seed).Bits(draws++) % limit);
    };
    const DType dtype = multiplier.dtype == DType::kFloat32
                            ? std::array{DType::kFloat32, DType::kBFloat16, DType::kFloat16}[draw(3)]
                            : multiplier.dtype;
    const auto matrix = [&](int64_t rows, int64_t columns) {
      const Tensor values = Normal({2 * rows * columns}, RandomKey(draw(1000)), 1, dtype);
      const Shape strides = std::array{Shape{columns + 1, 1}, Shape{1, rows}, Shape{2 * columns, 2}}[draw(3)];
      return values.Alias({rows, columns}, strides, 0);
    };
    const int parts = 1 + draw(2);
    const int64_t m = 1 + draw(longest_side), k = 1 + draw(longest_side),
                  n = parts * (1 + draw(longest_side));
    const Tensor a = matrix(m, k), b = matrix(k, n);
    const auto exact = [](const Tensor& x) { return raw::Cast(x, DType::kFloat64); };
    const Tensor expected = Sum(Unsqueeze(exact(a), 2) * exact(b), 1);
    const Tensor actual = Multiplied(multiplier, a, b, parts);
    ASSERT_LT(RelativeError(actual, expected), dtype == DType::kFloat64 ? 1e-14 : 1e-6)
        << multiplier.name << ", seed " << seed << ": " << m << "x" << k << "x" << n;

    const int threads = ThreadCount();
    SetThreadCount(threads + 3);
    EXPECT_EQ(RelativeError(Multiplied(multiplier, a, b, parts), actual), 0) << multiplier.name;
    SetThreadCount(threads);
  }
}

TEST(Gemm, EveryMultiplierHereMatchesSumsOfProductsOnAnyThreadCount) {
  for (const Multiplier& multiplier : Multiplier::All()) ExpectRightProducts(multiplier, 200);
}

TEST(Gemm, LaysOutPairsOfBFloat16) {
  ExpectRightProducts({"pairs", DType::kBFloat16, MultiplyPairsSlowly, 32, 32, 0, 0, 16}, 70);
}

}  // namespace
}  // namespace infini_train
