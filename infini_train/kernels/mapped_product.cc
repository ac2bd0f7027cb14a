#include "infini_train/kernels/mapped_product.h"

namespace infini_train {
namespace kernels {

Work ProductWork(const Product& product, std::string_view name) {
  const Shape shape = product.shape();
  return {.flops = 2.0 * shape.numel() * product.a.size(1),
          .detail = fmt::format("{}{}{}x{}x{}", name, name.empty() ? "" : " ", shape[0], product.a.size(1),
                                shape[1])};
}

void ProductInSteps(const Destination& out, const Product& product) {
  raw::MatmulInto(out, product.a, product.b, product.bias);
  if (product.narrow_a.defined()) raw::MatmulInto({out.tensor, true}, product.narrow_a, product.narrow_b);
}

void ProductCrossEntropyInSteps(const CrossEntropyArgs& args, const Product& logits, Tensor& /*row_scales*/) {
  ProductInSteps({args.logits}, logits);
  cross_entropy(args.logits.device(), args);
}

void RegisterMappedProductsInSteps(DeviceType type) {
  ForEachType(ProductFunctors{},
              [&]<typename F>() { mapped_product<F>.Register(type, MappedProductInSteps<F>); });
  product_cross_entropy.Register(type, ProductCrossEntropyInSteps);
}

}  // namespace kernels

void raw::ProductInto(const Destination& out, const kernels::Product& product) {
  const Tensor rows = Rows(out.tensor);
  if (product.narrow_a.defined() && !out.accumulate && rows.dtype() == product.dtype())
    return MapProduct<kernels::Identity>({.outputs = {rows}, .product = product});
  kernels::ProductInSteps({rows, out.accumulate}, product);
}

}  // namespace infini_train
