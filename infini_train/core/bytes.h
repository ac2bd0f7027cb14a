#pragma once

#include <string>

namespace infini_train {

// As the value lies in memory, so numbers are little-endian.
template <typename T>
std::string BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(T)};
}

}  // namespace infini_train
