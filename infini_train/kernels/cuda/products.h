#pragma once

#include "infini_train/kernels/mapped_product.h"

// The parts of the products that have files of their own.
namespace infini_train::kernels::cuda {

void Recode(const RecodeArgs& args);
void ProductCrossEntropy(const CrossEntropyArgs& args, const Product& logits, Tensor& row_scales);

// A float8 product in which only one operand lies along the depth, as in a weight's gradient. Does nothing,
// and returns false, if the card or the matrices do not suit.
bool TryCrosswiseProduct(const MatmulArgs& args);

}  // namespace infini_train::kernels::cuda
