#include "infini_train/core/backend.h"

#include <chrono>

#include "infini_train/core/error.h"

namespace infini_train {
namespace {

using HostTime = std::chrono::steady_clock::time_point;

struct CustomBackend {
  std::string name;
  std::unique_ptr<Backend> backend;
};

// Never destroyed, like the allocators that call it.
CustomBackend& TheCustomBackend() {
  static auto* const custom = new CustomBackend;
  return *custom;
}

// Registered one by one, so that a CPU run never starts the CUDA driver.
Backend* FindBackend(DeviceType type) {
  if (type == DeviceType::kCpu) {
    static Backend* const cpu = RegisterCpuBackend();
    return cpu;
  }
  if (type == DeviceType::kCuda) {
    static Backend* const cuda = RegisterCudaBackend();
    return cuda;
  }
  return type == DeviceType::kCustom ? TheCustomBackend().backend.get() : nullptr;
}

}  // namespace

void RegisterBackend(std::string name, std::unique_ptr<Backend> backend) {
  INFINI_CHECK(CustomBackendName().empty(), "the custom back end {} is registered already",
               CustomBackendName());
  const bool is_taken = name == "cpu" || name == "cuda" || name == "meta" || name == "auto";
  INFINI_CHECK(!name.empty() && !is_taken && name.find(':') == name.npos, "'{}' cannot name a back end",
               name);
  INFINI_CHECK(backend != nullptr, "the back end {} is null", name);
  TheCustomBackend() = {std::move(name), std::move(backend)};
}

const std::string& CustomBackendName() { return TheCustomBackend().name; }

Backend::Timestamp Backend::Now(Stream /*stream*/) {
  return std::make_shared<HostTime>(std::chrono::steady_clock::now());
}

double Backend::SecondsBetween(const Timestamp& begin, const Timestamp& end) {
  return std::chrono::duration<double>(*static_cast<HostTime*>(end.get()) -
                                       *static_cast<HostTime*>(begin.get()))
      .count();
}

int DeviceCount(DeviceType type) {
  const Backend* backend = FindBackend(type);
  return backend != nullptr ? backend->device_count() : 0;
}

Backend& BackendOf(Device device) {
  INFINI_CHECK(device.type != DeviceType::kMeta,
               "this tensor has only a shape; call Initialize on its module first");
  Backend* backend = FindBackend(device.type);
  INFINI_CHECK(backend != nullptr, "device {} is not available: {}", device,
               device.type == DeviceType::kCuda ? "this build has no CUDA (USE_CUDA is off)"
                                                : "no back end is registered");
  INFINI_CHECK(device.index >= 0 && device.index < backend->device_count(), "device {} is not available: {}",
               device, backend->absence());
  return *backend;
}

}  // namespace infini_train
