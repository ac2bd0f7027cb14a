#pragma once

#include <array>
#include <vector>

#include "infini_train/core/kernel.h"
#include "infini_train/kernels/raw.h"

namespace infini_train::kernels {

// The outputs of an elementwise functor on a b + bias and on further inputs, without the product itself
// passing through memory. All are matrices of one dtype, which may be empty. A functor that takes two values
// of the product gets one from each half of its columns.
template <typename F>
struct MappedProductArgs {
  std::array<Tensor, kOutputs<F>> outputs;  // All but the first are optional.
  Destination column_sums;                  // Of the first output; optional, and of any dtype
  Tensor a;
  Tensor b;
  Tensor bias;  // Optional
  std::vector<Tensor> inputs;
};

template <typename F>
Work MappedProductWork(const MappedProductArgs<F>& args) {
  return {.flops = 2.0 * args.a.size(0) * args.b.numel(), .detail = std::string(F::kName)};
}

template <typename F>
inline constinit Kernel<void(const MappedProductArgs<F>&)> mapped_product{"mapped_product",
                                                                          MappedProductWork<F>};

// As calls of simpler kernels, for where a back end has nothing better.
template <typename F>
void MappedProductInSteps(const MappedProductArgs<F>& args) {
  const bool in_halves = F::kInputs - std::ssize(args.inputs) == 2;
  const Tensor product =
      in_halves ? args.a.NewEmpty(args.a.shape().With(1, args.b.size(1))) : args.outputs[0];
  raw::MatmulInto({product, false}, args.a, args.b, args.bias);

  MapOperands<F> operands;
  auto next = std::copy(args.outputs.begin(), args.outputs.end(), operands.begin());
  *next++ = in_halves ? raw::Half(product, 0) : product;
  if (in_halves) *next++ = raw::Half(product, 1);
  std::copy(args.inputs.begin(), args.inputs.end(), next);
  raw::MapInto(F(), operands);
  if (args.column_sums.tensor.defined()) raw::SumInto(args.column_sums, args.outputs[0]);
}

inline void RegisterMappedProductsInSteps(DeviceType type) {
  using Functors = TypeList<WithSlope<GeluTanh>, WithSlope<Gelu>, WithSlope<Relu>, Mul, SwiGluKeepingInputs,
                            SwiGluBackward>;
  ForEachType(Functors{}, [&]<typename F>() { mapped_product<F>.Register(type, MappedProductInSteps<F>); });
}

}  // namespace infini_train::kernels
