#include "infini_train/kernels/cpu/map.h"
#include "infini_train/kernels/cpu/register.h"
#include "infini_train/kernels/cpu/vector_math.h"
#include "infini_train/kernels/generators.h"
#include "infini_train/kernels/kernels.h"

namespace infini_train::kernels::cpu {
namespace {

void Copy(const Tensor& out, const Tensor& in) {
  DispatchDType(TypeList<float, double, int64_t>{}, CopyDType(out.dtype(), in.dtype()), "copy",
                [&]<typename T>() { MapAs<T>({out, in}, Identity()); });
}

template <typename Generator>
void Generate(const Tensor& out, const Generator& generator) {
  DispatchDType(AllTypes{}, out.dtype(), Generator::kName, [&]<typename T>() {
    ParallelFor(out.numel(), ChunkOf(1),
                [generator, data = out.mutable_data<T>()](int64_t begin, int64_t end) {
#pragma omp simd
                  for (int64_t i = begin; i < end; ++i) data[i] = generator.template At<T>(i);
                });
  });
}

}  // namespace

void RegisterElementwise() {
  copy.Register(DeviceType::kCpu, Copy);
  ForEachFunctor([]<typename F>() { map<F>.Register(DeviceType::kCpu, Map<F>); });
  ForEachType(Generators{}, []<typename G>() { generate<G>.Register(DeviceType::kCpu, Generate<G>); });
}

}  // namespace infini_train::kernels::cpu
