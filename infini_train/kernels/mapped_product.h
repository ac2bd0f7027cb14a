#pragma once

#include <array>
#include <vector>

#include "infini_train/core/kernel.h"
#include "infini_train/kernels/float8.h"
#include "infini_train/kernels/raw.h"

// Matrix products with more work done on their results before those reach memory. A back end with nothing
// better registers them as calls of simpler kernels.
namespace infini_train::kernels {

// The matrix a b + bias + narrow_a narrow_b. Where a and b are float8, the rest is bfloat16.
struct Product {
  Tensor a;
  Tensor b;
  Tensor bias;      // Optional
  Tensor narrow_a;  // Optional, for a low-rank update
  Tensor narrow_b;

  Shape shape() const { return {a.size(0), b.size(1)}; }
  DType dtype() const { return IsFloat8(a.dtype()) ? DType::kBFloat16 : a.dtype(); }
};

// The outputs of an elementwise functor on a product and on further inputs. All are matrices, which may be
// empty, of the product's dtype or float8. A functor that takes two values of the product gets one from each
// half of its columns.
template <typename F>
struct MappedProductArgs {
  std::array<Tensor, kOutputs<F>> outputs;  // All but the first are optional.
  Destination column_sums;                  // Of the first output; optional, and of any dtype
  Product product;
  std::vector<Tensor> inputs;
  std::array<Float8Range*, kOutputs<F>> ranges = {};  // Of the outputs that are float8
};

using ProductFunctors = TypeList<Identity, WithSlope<GeluTanh>, WithSlope<Gelu>, WithSlope<Relu>, Mul,
                                 SwiGluKeepingInputs, SwiGluBackward>;

Work ProductWork(const Product& product, std::string_view name);

template <typename F>
inline constinit Kernel<void(const MappedProductArgs<F>&)> mapped_product{
    "mapped_product", [](const MappedProductArgs<F>& args) { return ProductWork(args.product, F::kName); }};

// cross_entropy for the logits of a product without bias. If a back end sets `row_scales` (rows, 1), each
// row of the gradient has yet to be multiplied by its scale.
inline constinit Kernel<void(const CrossEntropyArgs&, const Product& logits, Tensor& row_scales)>
    product_cross_entropy{"product_cross_entropy", [](const CrossEntropyArgs&, const Product& logits,
                                                      Tensor&) { return ProductWork(logits, ""); }};

void ProductInSteps(const Destination& out, const Product& product);
void ProductCrossEntropyInSteps(const CrossEntropyArgs& args, const Product& logits, Tensor& row_scales);

template <typename F>
void MappedProductInSteps(const MappedProductArgs<F>& args) {
  if constexpr (std::is_same_v<F, Identity>) return ProductInSteps({args.outputs[0], false}, args.product);
  const auto like_product = [&](const Shape& shape) {
    return Tensor::Empty(shape, args.product.dtype(), args.product.a.device());
  };
  MapOperands<F> operands;
  for (int i = 0; i < kOutputs<F>; ++i)
    operands[i] = args.ranges[i] != nullptr ? like_product(args.outputs[i].shape()) : args.outputs[i];

  const bool in_halves = F::kInputs > 1 && F::kInputs - std::ssize(args.inputs) == 2;
  const Tensor product = in_halves ? like_product(args.product.shape()) : operands[0];
  ProductInSteps({product, false}, args.product);
  auto next = operands.begin() + kOutputs<F>;
  *next++ = in_halves ? raw::Half(product, 0) : product;
  if (in_halves) *next++ = raw::Half(product, 1);
  std::transform(args.inputs.begin(), args.inputs.end(), next, raw::Dequantized);
  raw::MapInto(F(), operands);

  if (args.column_sums.tensor.defined()) raw::SumInto(args.column_sums, operands[0]);
  for (int i = 0; i < kOutputs<F>; ++i) {
    if (args.ranges[i] == nullptr) continue;
    recode(product.device(), {.by_rows = args.outputs[i], .in = operands[i], .range = args.ranges[i]->state});
  }
}

void RegisterMappedProductsInSteps(DeviceType type);

}  // namespace infini_train::kernels

namespace infini_train::raw {

// The mapped_product kernel, calibrated.
template <typename F>
void MapProduct(const kernels::MappedProductArgs<F>& args) {
  const Device device = args.product.a.device();
  Calibrate(args.ranges, [&] {
    kernels::mapped_product<F>(device, {args.outputs, {}, args.product, args.inputs, args.ranges});
  });
  kernels::mapped_product<F>(device, args);
}

// `out` may have the product's rows in several dimensions.
void ProductInto(const Destination& out, const kernels::Product& product);

}  // namespace infini_train::raw
