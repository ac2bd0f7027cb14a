#include "infini_train/kernels/functions.h"

#include "infini_train/kernels/cpu/general.h"
#include "infini_train/kernels/cpu/map.h"
#include "infini_train/kernels/cpu/vector_math.h"

namespace infini_train::kernels::cpu {

void RegisterFunctions() {
  ForEachType(FunctionLists(), []<typename List>() {
    ForEachType(List(), []<typename F>() { map<F>.Register(DeviceType::kCpu, Map<F>); });
  });
}

}  // namespace infini_train::kernels::cpu
