#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "infini_train/core/device.h"
#include "infini_train/core/stream.h"

namespace infini_train {

// What the core needs from a kind of device besides its kernels. The defaults suit one that works
// synchronously, as the CPU does.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual int device_count() const = 0;
  // Why there is no device past those.
  virtual std::string_view absence() const { return "there is no device with that index"; }
  virtual DeviceInfo Describe(int index) const = 0;

  // Memory aligned to 256 bytes or more, or null if the device has too little left. Calls are few and
  // large, because CachingAllocator stands in front.
  virtual void* Allocate(int index, int64_t bytes) = 0;
  virtual void Free(int index, void* memory, int64_t bytes) = 0;

  // Copies in stream order. Either side may be on the host: a host source is free for reuse on return,
  // and a host destination is filled once the stream is synchronized.
  virtual void Copy(Stream stream, void* to, const void* from, int64_t bytes) = 0;

  virtual void* DefaultStream(int /*index*/) { return nullptr; }
  virtual void* CreateStream(int /*index*/) { return nullptr; }
  virtual void Synchronize(Stream /*stream*/) {}
  virtual void Wait(Stream /*waiter*/, Stream /*other*/) {}

  // The moment at which a stream gets to this point, and the time between two, for which it waits.
  using Timestamp = std::shared_ptr<void>;
  virtual Timestamp Now(Stream stream);
  virtual double SecondsBetween(const Timestamp& begin, const Timestamp& end);
  // Names a stretch of the host's calls for the vendor's tools.
  virtual void PushRange(const std::string& /*name*/) {}
  virtual void PopRange() {}

  // Recorded kernels, which cost less to launch together than one by one.
  struct Graph {
    virtual ~Graph() = default;
    virtual void Launch(Stream stream) = 0;
  };
  virtual bool has_graphs() const { return false; }
  // Keeps what `work` launches on the stream, without running it.
  virtual std::unique_ptr<Graph> Record(Stream /*stream*/, const std::function<void()>& /*work*/) {
    return nullptr;
  }
};

// Fails with the reason if there is no such device.
Backend& BackendOf(Device device);

// Makes `backend` that of DeviceType::kCustom, whose devices are then `name`:0, `name`:1 and so on. A process
// has one, and registers it and its kernels before any other thread uses the library.
void RegisterBackend(std::string name, std::unique_ptr<Backend> backend);
// Empty until then.
const std::string& CustomBackendName();

// Each built-in back end's one entry point, which registers its kernels. The core calls them by name on first
// use, so a static link keeps them. The CUDA one returns null in a build without CUDA.
Backend* RegisterCpuBackend();
Backend* RegisterCudaBackend();

}  // namespace infini_train
