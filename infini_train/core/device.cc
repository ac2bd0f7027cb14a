#include "infini_train/core/device.h"

#include <charconv>

#include "infini_train/core/backend.h"
#include "infini_train/core/error.h"

namespace infini_train {

Device Device::Parse(std::string_view name) {
  if (name == "auto") return DeviceCount(DeviceType::kCuda) > 0 ? Cuda() : Cpu();
  if (name == "cpu") return Cpu();

  const std::string_view kind = name.substr(0, name.find(':'));
  const bool is_custom = !kind.empty() && kind == CustomBackendName();
  Device device = {is_custom ? DeviceType::kCustom : DeviceType::kCuda};
  const char* end = name.data() + name.size();
  const bool indexed =
      name.size() > kind.size() + 1 &&
      std::from_chars(&name[kind.size() + 1], end, device.index) == std::from_chars_result{end, std::errc()};
  INFINI_CHECK((kind == "cuda" || is_custom) && (name == kind || indexed),
               "'{}' is not a device; use auto, cpu, cuda or cuda:N", name);
  BackendOf(device);
  return device;
}

std::string ToString(Device device) {
  if (device.type == DeviceType::kCuda) return fmt::format("cuda:{}", device.index);
  if (device.type == DeviceType::kCustom) {
    return fmt::format("{}:{}", CustomBackendName().empty() ? "custom" : CustomBackendName(), device.index);
  }
  return device.type == DeviceType::kCpu ? "cpu" : "meta";
}

DeviceInfo Describe(Device device) { return BackendOf(device).Describe(device.index); }

}  // namespace infini_train
