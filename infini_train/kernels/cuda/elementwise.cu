#include "infini_train/kernels/cuda/map.cuh"
#include "infini_train/kernels/generators.h"
#include "infini_train/kernels/kernels.h"

namespace infini_train::kernels::cuda {
namespace {

void Copy(const Tensor& out, const Tensor& in) {
  DispatchDType(TypeList<float, double, int64_t>{}, CopyDType(out.dtype(), in.dtype()), "copy",
                [&]<typename T>() { MapAs<T>({out, in}, Identity()); });
}

template <typename T, typename Generator>
__global__ void GenerateKernel(T* out, int64_t count, const Generator generator) {
  const int64_t stride = int64_t{gridDim.x} * kMapThreads;
  for (int64_t i = int64_t{blockIdx.x} * kMapThreads + threadIdx.x; i < count; i += stride) {
    out[i] = generator.template At<T>(i);
  }
}

template <typename Generator>
void Generate(const Tensor& out, const Generator& generator) {
  DispatchDType(AllTypes{}, out.dtype(), Generator::kName, [&]<typename T>() {
    Launch(GenerateKernel<T, Generator>, out.device(), {CeilDiv(out.numel(), 8 * kMapThreads), kMapThreads},
           out.mutable_data<T>(), out.numel(), generator);
  });
}

}  // namespace

void RegisterElementwise() {
  copy.Register(DeviceType::kCuda, Copy);
  ForEachFunctor([&]<typename F>() { map<F>.Register(DeviceType::kCuda, Map<F>); });
  ForEachType(Generators{}, [&]<typename G>() { generate<G>.Register(DeviceType::kCuda, Generate<G>); });
}

}  // namespace infini_train::kernels::cuda
