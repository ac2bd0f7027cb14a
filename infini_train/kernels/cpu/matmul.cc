#include "infini_train/kernels/cpu/gemm.h"
#include "infini_train/kernels/cpu/matvec.h"
#include "infini_train/kernels/cpu/recode.h"
#include "infini_train/kernels/cpu/register.h"
#include "infini_train/kernels/cpu/span.h"
#include "infini_train/kernels/mapped_product.h"
#include "infini_train/kernels/raw.h"

namespace infini_train::kernels::cpu {
namespace {

// A copy in `dtype` that keeps the orientation, so that converting it is a sequential pass.
Tensor CastMatrices(const Tensor& x, DType dtype) {
  return x.stride(2) == 1 ? raw::Cast(x, dtype) : raw::Transpose(raw::Cast(raw::Transpose(x), dtype));
}

template <typename T>
Matrix<T> MatrixOf(const Tensor& x, const T* data, int64_t index) {
  return {const_cast<T*>(data) + index * x.stride(0), x.size(1), x.size(2), x.stride(1), x.stride(2)};
}

void Matmul(const MatmulArgs& args) {
  if (IsFloat8(args.a.dtype()))
    return Matmul({args.out, raw::Dequantized(args.a), raw::Dequantized(args.b), args.bias});
  if (TryAsMatvec(args)) return;
  const Tensor& c = args.out.tensor;
  // oneDNN's kernels do not all honour a batch stride of zero.
  const bool broadcasts = c.size(0) > 1 && (args.a.stride(0) == 0 || args.b.stride(0) == 0);
  if (!broadcasts && TryNativeMatmul(args)) return;

  // A 16-bit product is exact in float32, so converting first gives the same sums.
  const DType wide = Widen(args.a.dtype());
  if (args.a.dtype() != wide) {
    const Destination out = c.dtype() == wide ? args.out : Destination{Tensor::Empty(c.shape(), wide)};
    Matmul({.out = out,
            .a = CastMatrices(args.a, wide),
            .b = CastMatrices(args.b, wide),
            .bias = args.bias.defined() ? raw::Cast(args.bias, wide) : args.bias});
    if (c.dtype() != wide) raw::Write(args.out, out.tensor);
    return;
  }

  if (args.bias.defined()) raw::Write(args.out, args.bias);
  DispatchWide(wide, "matmul", [&]<typename T>() {
    for (int64_t i = 0; i < c.size(0); ++i) {
      Gemm(MatrixOf(c, c.mutable_data<T>(), i), MatrixOf(args.a, args.a.data<T>(), i),
           MatrixOf(args.b, args.b.data<T>(), i), args.out.accumulate || args.bias.defined());
    }
  });
}

}  // namespace

void RegisterMatmul() {
  matmul.Register(DeviceType::kCpu, Matmul);
  recode.Register(DeviceType::kCpu, Recode);
  RegisterMappedProductsInSteps(DeviceType::kCpu);
}

}  // namespace infini_train::kernels::cpu
