#pragma once

#include <iosfwd>
#include <string>

#include "infini_train/core/tensor.h"

namespace infini_train {

// The values in aligned rows, then the shape, dtype and device. Past 1000 values it shows only the first and
// last three entries of each dimension. It waits for the device.
std::string ToString(const Tensor& x);
std::ostream& operator<<(std::ostream& out, const Tensor& x);

}  // namespace infini_train

template <>
struct fmt::formatter<infini_train::Tensor> : infini_train::ToStringFormatter {};
