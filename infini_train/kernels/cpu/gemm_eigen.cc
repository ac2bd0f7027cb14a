#include "infini_train/kernels/cpu/eigen_product.h"

namespace infini_train::kernels::cpu {

void Gemm(Matrix<float> c, Matrix<float> a, Matrix<float> b, bool accumulate) {
  EigenProduct(c, a, b, accumulate);
}

bool TryNativeMatmul(const MatmulArgs& /*args*/) { return false; }

bool HasBFloat16Products() { return false; }

}  // namespace infini_train::kernels::cpu
