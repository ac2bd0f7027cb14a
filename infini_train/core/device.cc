#include "infini_train/core/device.h"

#include <charconv>

#include "infini_train/core/backend.h"
#include "infini_train/core/error.h"

namespace infini_train {

Device Device::Parse(std::string_view name) {
  if (name == "auto") return DeviceCount(DeviceType::kCuda) > 0 ? Cuda() : Cpu();
  if (name == "cpu") return Cpu();

  Device device = Cuda();
  const char* end = name.data() + name.size();
  const bool indexed =
      name.starts_with("cuda:") && name.size() > 5 && std::from_chars(&name[5], end, device.index).ptr == end;
  INFINI_CHECK(name == "cuda" || indexed, "'{}' is not a device; use auto, cpu, cuda or cuda:N", name);
  BackendOf(device);
  return device;
}

std::string ToString(Device device) {
  if (device.type == DeviceType::kCuda) return fmt::format("cuda:{}", device.index);
  return device.type == DeviceType::kCpu ? "cpu" : "meta";
}

DeviceInfo Describe(Device device) { return BackendOf(device).Describe(device.index); }

}  // namespace infini_train
