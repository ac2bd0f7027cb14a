#include "infini_train/core/backend.h"

#include <deque>
#include <mutex>
#include <utility>

#include <nvtx3/nvToolsExt.h>

#include "infini_train/kernels/cuda/general.h"
#include "infini_train/kernels/cuda/runtime.h"

namespace infini_train {
namespace kernels::cuda {
namespace {

cudaStream_t Select(Stream stream) {
  INFINI_CUDA_CHECK(cudaSetDevice(stream.device.index));
  return static_cast<cudaStream_t>(stream.handle);
}

int AttributeOf(cudaDeviceAttr attribute, int index) {
  int value = 0;
  INFINI_CUDA_CHECK(cudaDeviceGetAttribute(&value, attribute, index));
  return value;
}

class CudaGraph final : public Backend::Graph {
 public:
  CudaGraph(Stream stream, const std::function<void()>& work) {
    // The relaxed mode lets the allocator call cudaMalloc, and other threads do as they please.
    INFINI_CUDA_CHECK(cudaStreamBeginCapture(Select(stream), cudaStreamCaptureModeRelaxed));
    std::exception_ptr failure;
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    cudaGraph_t graph = nullptr;
    const cudaError_t status = cudaStreamEndCapture(Select(stream), &graph);
    const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> owner(graph, cudaGraphDestroy);
    if (failure) std::rethrow_exception(failure);
    CheckStatus(status, "cudaStreamEndCapture");
    INFINI_CUDA_CHECK(cudaGraphInstantiate(&executable_, graph));
  }
  ~CudaGraph() override { cudaGraphExecDestroy(executable_); }

  void Launch(Stream stream) override { INFINI_CUDA_CHECK(cudaGraphLaunch(executable_, Select(stream))); }

 private:
  cudaGraphExec_t executable_ = nullptr;
};

class CudaBackend final : public Backend {
 public:
  struct Gpu {
    std::once_flag started;
    cudaDeviceProp properties;
    void* stream = nullptr;  // Not CUDA's default stream, which a graph cannot capture.
    IndexFault* fault = nullptr;
  };

  static CudaBackend& Instance() {
    static auto* const backend = new CudaBackend;
    return *backend;
  }

  // Starts on first use, so that a process takes no memory on the cards of others.
  Gpu& GpuAt(int index) {
    Gpu& gpu = gpus_[index];
    std::call_once(gpu.started, [&] {
      INFINI_CUDA_CHECK(cudaGetDeviceProperties(&gpu.properties, index));
      gpu.stream = CreateStream(index);
      INFINI_CUDA_CHECK(
          cudaHostAlloc(reinterpret_cast<void**>(&gpu.fault), sizeof(IndexFault), cudaHostAllocMapped));
      *gpu.fault = {};
    });
    return gpu;
  }

  int device_count() const override { return gpus_.size(); }
  std::string_view absence() const override { return absence_; }

  DeviceInfo Describe(int index) const override {
    const cudaDeviceProp& gpu = PropertiesOf(Device::Cuda(index));
    const double cycles = 1e3 * AttributeOf(cudaDevAttrClockRate, index) * gpu.multiProcessorCount;
    // Operations per multiprocessor and cycle. Outside the data-centre chips, it varies by product.
    const int generation = 10 * gpu.major + gpu.minor;
    const int half_rate = generation == 80 ? 2048 : generation == 90 ? 4096 : generation == 100 ? 8192 : 0;
    return {.name = gpu.name,
            .fast_bfloat16 = true,
            .fast_float8 = generation >= 89,
            .float32_flops = cycles * (generation == 80 ? 128 : 256),
            .half_flops = cycles * half_rate};
  }

  void* Allocate(int index, int64_t bytes) override {
    INFINI_CUDA_CHECK(cudaSetDevice(index));
    void* memory = nullptr;
    cudaMalloc(&memory, bytes);
    const cudaError_t status = cudaGetLastError();
    if (status != cudaErrorMemoryAllocation) CheckStatus(status, "cudaMalloc");
    return memory;
  }

  // cudaFree waits for the device, so queued work may still be using the memory.
  void Free(int index, void* memory, int64_t /*bytes*/) override {
    INFINI_CUDA_CHECK(cudaSetDevice(index));
    INFINI_CUDA_CHECK(cudaFree(memory));
  }

  void Copy(Stream stream, void* to, const void* from, int64_t bytes) override {
    INFINI_CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, Select(stream)));
  }

  void* DefaultStream(int index) override { return GpuAt(index).stream; }

  void* CreateStream(int index) override {
    INFINI_CUDA_CHECK(cudaSetDevice(index));
    cudaStream_t stream = nullptr;
    INFINI_CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
  }

  void Synchronize(Stream stream) override {
    INFINI_CUDA_CHECK(cudaStreamSynchronize(Select(stream)));
    IndexFault& slot = *GpuAt(stream.device.index).fault;
    if (slot.limit == 0) return;
    const IndexFault fault = std::exchange(slot, {});
    Fail("an earlier op on {} got the id or target {}, which is outside its {} rows or classes",
         stream.device, fault.index, fault.limit);
  }

  void Wait(Stream waiter, Stream other) override {
    cudaStream_t source = Select(other);
    cudaEvent_t event = nullptr;
    INFINI_CUDA_CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    INFINI_CUDA_CHECK(cudaEventRecord(event, source));
    INFINI_CUDA_CHECK(cudaStreamWaitEvent(Select(waiter), event));
    INFINI_CUDA_CHECK(cudaEventDestroy(event));
  }

  Timestamp Now(Stream stream) override {
    cudaStream_t handle = Select(stream);
    cudaEvent_t event = nullptr;
    INFINI_CUDA_CHECK(cudaEventCreate(&event));
    INFINI_CUDA_CHECK(cudaEventRecord(event, handle));
    return {event, cudaEventDestroy};
  }

  double SecondsBetween(const Timestamp& begin, const Timestamp& end) override {
    auto* last = static_cast<cudaEvent_t>(end.get());
    float milliseconds = 0;
    INFINI_CUDA_CHECK(cudaEventSynchronize(last));
    INFINI_CUDA_CHECK(cudaEventElapsedTime(&milliseconds, static_cast<cudaEvent_t>(begin.get()), last));
    return milliseconds / 1e3;
  }

  void PushRange(const std::string& name) override { nvtxRangePushA(name.c_str()); }
  void PopRange() override { nvtxRangePop(); }

  bool has_graphs() const override { return true; }
  std::unique_ptr<Graph> Record(Stream stream, const std::function<void()>& work) override {
    return std::make_unique<CudaGraph>(stream, work);
  }

 private:
  CudaBackend() {
    int count = 0;
    if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
      absence_ =
          fmt::format("found no GPU with a working driver (CUDA says: {})", cudaGetErrorString(status));
    }
    while (device_count() < count && AttributeOf(cudaDevAttrComputeCapabilityMajor, device_count()) >= 8) {
      gpus_.emplace_back();
    }
    if (device_count() < count) absence_ = "GPUs older than compute capability 8.0 are not supported";
  }

  std::deque<Gpu> gpus_;
  std::string absence_ = "there is no GPU with that index";
};

}  // namespace

cudaStream_t StreamOn(Device device) { return Select(Stream::Current(device)); }

const cudaDeviceProp& PropertiesOf(Device device) {
  return CudaBackend::Instance().GpuAt(device.index).properties;
}

IndexFault* FaultSlotOf(Device device) { return CudaBackend::Instance().GpuAt(device.index).fault; }

}  // namespace kernels::cuda

Backend* RegisterCudaBackend() {
  kernels::cuda::RegisterAttention();
  kernels::cuda::RegisterCachedAttention();
  kernels::cuda::RegisterCrossEntropy();
  kernels::cuda::RegisterElementwise();
  kernels::cuda::RegisterEmbedding();
  kernels::cuda::RegisterGeneral();
  kernels::cuda::RegisterMappedProduct();
  kernels::cuda::RegisterMatmul();
  kernels::cuda::RegisterMatvec();
  kernels::cuda::RegisterNorm();
  kernels::cuda::RegisterQuantize();
  kernels::cuda::RegisterSample();
  kernels::cuda::RegisterSum();
  return &kernels::cuda::CudaBackend::Instance();
}

}  // namespace infini_train
