#include "infini_train/kernels/cuda/general.h"
#include "infini_train/kernels/cuda/map.cuh"
#include "infini_train/kernels/functions.h"

namespace infini_train::kernels::cuda {
namespace {

template <typename F, typename... Functors>
void MapAsOneOf(const MapOperands<F>& tensors, const F& /*functor*/) {
  constexpr std::array kMatches = {std::is_same_v<F, Functors>...};
  const int index = std::find(kMatches.begin(), kMatches.end(), true) - kMatches.begin();
  Map<F>(tensors, OneOf<Functors...>{index});
}

template <typename... Functors>
void RegisterAsOne(TypeList<Functors...> /*list*/) {
  (map<Functors>.Register(DeviceType::kCuda, MapAsOneOf<Functors, Functors...>), ...);
}

}  // namespace

void RegisterFunctions() {
  ForEachType(FunctionLists(), [&]<typename List>() { RegisterAsOne(List()); });
}

}  // namespace infini_train::kernels::cuda
