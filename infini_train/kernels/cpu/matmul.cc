#include "infini_train/kernels/cpu/gemm.h"
#include "infini_train/kernels/cpu/map.h"
#include "infini_train/kernels/cpu/matvec.h"
#include "infini_train/kernels/cpu/recode.h"
#include "infini_train/kernels/cpu/register.h"
#include "infini_train/kernels/cpu/vector_math.h"
#include "infini_train/kernels/cpu/wide.h"
#include "infini_train/kernels/mapped_product.h"

namespace infini_train::kernels::cpu {
namespace {

template <typename T>
void AddRun(T* sums, Operand addend, int64_t count) {
  if (!addend) return;
  T buffer[GemmRun::kLongest];
  const T* values = Load(addend, count, buffer);
  for (int64_t i = 0; i < count; ++i) sums[i] += values[i];
}

void Matmul(const MatmulArgs& args) {
  if (IsFloat8(args.a.dtype()))
    return Matmul({args.out, raw::Dequantized(args.a), raw::Dequantized(args.b), args.bias});
  if (TryAsMatvec(args)) return;
  const Matrices out = Matrices::Output(args.out.tensor);
  const Operand bias = Operand::Input(args.bias);
  DispatchWide(args.a.dtype(), "matmul", [&]<typename T>() {
    const auto finish = [&](const GemmRun& run) {
      AddRun(run.Sums<T>(), bias + run.column, run.count);
      if (args.out.accumulate) AddRun(run.Sums<T>(), run.In(out), run.count);
      Store(run.In(out), run.count, run.Sums<T>());
    };
    Gemm(Multiplier::For(args.a.dtype()), {.batch = args.a.size(0),
                                           .terms = {{Matrices::Input(args.a), Matrices::Input(args.b)}},
                                           .touched = {out},
                                           .finish = finish});
  });
}

template <typename F>
bool CanFuse(const MappedProductArgs<F>& args) {
  const auto is_plain = [](const Tensor& x) {
    return !x.defined() || (!IsFloat8(x.dtype()) && x.stride(1) == 1);
  };
  const Product& product = args.product;
  return !IsFloat8(product.a.dtype()) && Widen(product.dtype()) == DType::kFloat32 &&
         product.a.size(0) > kMostMatmulRowsAsMatvec && product.b.numel() > 0 &&
         std::ranges::all_of(args.outputs, is_plain) && std::ranges::all_of(args.inputs, is_plain);
}

// Applies the functor to each run of sums while that is in cache.
template <typename F>
void MappedProduct(const MappedProductArgs<F>& args) {
  if (!CanFuse(args)) return MappedProductInSteps(args);
  const Product& product = args.product;
  GemmArgs gemm{.batch = 1,
                .terms = {{Matrices::Input(product.a), Matrices::Input(product.b)}},
                .parts = F::kInputs - static_cast<int>(args.inputs.size())};
  if (product.narrow_a.defined())
    gemm.terms.push_back({Matrices::Input(product.narrow_a), Matrices::Input(product.narrow_b)});
  for (const Tensor& output : args.outputs) gemm.touched.push_back(Matrices::Output(output));
  for (const Tensor& input : args.inputs) gemm.touched.push_back(Matrices::Input(input));

  const Tensor dense_bias = product.bias.defined() ? raw::Contiguous(product.bias) : Tensor();
  const Operand bias = Operand::Input(dense_bias);
  const int64_t part_columns = product.b.size(1) / gemm.parts;
  gemm.finish = [&](const GemmRun& run) {
    alignas(kCacheLine) float buffers[kOutputs<F> + F::kInputs][GemmRun::kLongest];
    std::array<float*, kOutputs<F>> out;
    std::array<const float*, F::kInputs> in;
    for (int i = 0; i < kOutputs<F>; ++i) out[i] = StoreTarget(run.In(gemm.touched[i]), buffers[i]);
    for (int i = 0; i < F::kInputs; ++i) {
      if (i < gemm.parts) AddRun(run.Sums<float>(i), bias + (i * part_columns + run.column), run.count);
      const int other = kOutputs<F> + i - gemm.parts;
      in[i] =
          i < gemm.parts ? run.Sums<float>(i) : Load(run.In(gemm.touched[other]), run.count, buffers[other]);
    }
    const F functor;
    Widely([&] { ApplyToRun<float, F>(&functor, run.count, out, in); });
    for (int i = 0; i < kOutputs<F>; ++i) Store(run.In(gemm.touched[i]), run.count, out[i]);
  };
  Gemm(Multiplier::For(product.dtype()), gemm);
  if (args.column_sums.tensor.defined()) raw::SumInto(args.column_sums, args.outputs[0]);
}

}  // namespace

void RegisterMatmul() {
  matmul.Register(DeviceType::kCpu, Matmul);
  recode.Register(DeviceType::kCpu, Recode);
  ForEachType(ProductFunctors{},
              []<typename F>() { mapped_product<F>.Register(DeviceType::kCpu, MappedProduct<F>); });
  product_cross_entropy.Register(DeviceType::kCpu, ProductCrossEntropyInSteps);
}

}  // namespace infini_train::kernels::cpu
