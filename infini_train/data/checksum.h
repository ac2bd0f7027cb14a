#pragma once

#include <cstdint>
#include <string_view>

#include <zlib.h>

namespace infini_train::data {

// CRC-32, continued from `previous`.
inline uint32_t Checksum(std::string_view bytes, uint32_t previous = 0) {
  if (bytes.empty()) return previous;  // zlib restarts on a null pointer.
  return crc32_z(previous, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace infini_train::data
