#pragma once

#include <array>
#include <string_view>

#include "infini_train/core/device.h"
#include "infini_train/core/error.h"
#include "infini_train/core/profiler.h"

namespace infini_train {

template <typename Signature>
class Kernel;

// One entry of the kernel registry: a name, a signature, and an implementation per kind of device.
// Registering a function of another signature does not compile, and a call is an array look-up.
// Kernels fill outputs that the caller has validated and allocated.
template <typename... Args>
class Kernel<void(Args...)> {
 public:
  using Function = void (*)(Args...);

  using WorkFunction = Work (*)(Args...);

  // `work` tells the profiler what a call must do.
  constexpr explicit Kernel(std::string_view name, WorkFunction work = nullptr) : name_(name), work_(work) {}

  std::string_view name() const { return name_; }

  void Register(DeviceType type, Function function) { functions_[static_cast<size_t>(type)] = function; }

  // A back end has registered its kernels by the time that any tensor lives on it.
  void operator()(Device device, Args... args) const {
    const Function function = functions_[static_cast<size_t>(device.type)];
    INFINI_CHECK(function != nullptr, "[{}] has no kernel for {}", name_, device);
    if (!Profiler::IsWatching()) return function(args...);
    const Profiler::Span span(device, name_, work_ != nullptr ? work_(args...) : Work());
    function(args...);
  }

 private:
  std::string_view name_;
  WorkFunction work_;
  std::array<Function, kDeviceTypeCount> functions_{};
};

}  // namespace infini_train
