#include "infini_train/core/dtype.h"

#include <algorithm>
#include <array>

namespace infini_train {
namespace {

constexpr std::array<std::string_view, 11> kDTypeNames = {"bool",        "uint8",   "int8",   "float8_e4m3",
                                                          "float8_e5m2", "int32",   "int64",  "float16",
                                                          "bfloat16",    "float32", "float64"};

}  // namespace

std::string_view ToString(DType dtype) { return kDTypeNames.at(static_cast<size_t>(dtype)); }

DType ParseDType(std::string_view name) {
  const auto* found = std::find(kDTypeNames.begin(), kDTypeNames.end(), name);
  INFINI_CHECK(found != kDTypeNames.end(), "'{}' is not a dtype", name);
  return static_cast<DType>(found - kDTypeNames.begin());
}

}  // namespace infini_train
