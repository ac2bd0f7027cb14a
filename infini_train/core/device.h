#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "infini_train/core/printable.h"

namespace infini_train {

// A tensor on kMeta has a shape and no values. Models are built there and then given a real device.
// kCustom is for a user's own back end: see RegisterBackend.
enum class DeviceType : uint8_t { kCpu, kCuda, kMeta, kCustom };
inline constexpr int kDeviceTypeCount = 4;

struct Device {
  DeviceType type = DeviceType::kCpu;
  int index = 0;

  static constexpr Device Cpu() { return {}; }
  static constexpr Device Cuda(int index = 0) { return {DeviceType::kCuda, index}; }
  static constexpr Device Meta() { return {DeviceType::kMeta}; }

  // "cpu", "cuda", "cuda:1", likewise a custom back end's name, or "auto" for a GPU if there is one. Fails if
  // the device is not there.
  static Device Parse(std::string_view name);

  auto operator<=>(const Device&) const = default;
};

std::string ToString(Device device);

struct DeviceInfo {
  std::string name;
  bool fast_bfloat16 = false;
  bool fast_float8 = false;
  // Peak rates of dense products in FLOP/s, or 0 if unknown.
  double float32_flops = 0;
  double half_flops = 0;
};

int DeviceCount(DeviceType type);
DeviceInfo Describe(Device device);

}  // namespace infini_train

template <>
struct fmt::formatter<infini_train::Device> : infini_train::ToStringFormatter {};
