#include "infini_train/kernels/cpu/eigen_product.h"

namespace infini_train::kernels::cpu {

void Gemm(Matrix<double> c, Matrix<double> a, Matrix<double> b, bool accumulate) {
  EigenProduct(c, a, b, accumulate);
}

}  // namespace infini_train::kernels::cpu
