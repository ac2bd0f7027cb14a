#include "infini_train/kernels/unfolding.h"

#include "test/support/tensors.h"

namespace infini_train {
namespace {

RUN_ON_EACH_DEVICE(UnfoldingTest);

TEST_P(UnfoldingTest, MatchesTheLibrarysConvolution) {
  for (const auto& [dtype, tolerance] : {std::pair{DType::kFloat32, 1e-6}, {DType::kBFloat16, 1e-2}}) {
    const auto random = [&, type = dtype](const Shape& shape) {
      return Normal(shape, RandomKey(shape.numel()), 1, type, device());
    };
    const auto results = [&](auto forward, auto backward) {
      kernels::ConvolutionArgs args = {random({2, 4, 3, 32}),
                                       random({2, 7, 5, 16}),
                                       random({32, 3, 2, 8}),
                                       random({32}),
                                       {2, 1},
                                       {1, 0},
                                       {1, 2},
                                       2};
      const kernels::ConvolutionGrads grads = {ZerosLike(args.in), ZerosLike(args.weight),
                                               ZerosLike(args.bias)};
      backward(grads, args);
      forward(args);
      return std::array{args.out, grads.in, grads.weight, grads.bias};
    };
    const auto expected = results(std::bind_front(std::cref(kernels::convolution), device()),
                                  std::bind_front(std::cref(kernels::convolution_backward), device()));
    const auto actual = results(kernels::ConvolveInSteps, kernels::ConvolveBackwardInSteps);
    for (size_t i = 0; i < actual.size(); ++i)
      EXPECT_LT(RelativeError(actual[i], expected[i]), tolerance) << i;
  }
}

}  // namespace
}  // namespace infini_train
