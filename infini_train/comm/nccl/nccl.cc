#include "infini_train/comm/nccl/nccl.h"

#include <cstdlib>
#include <cstring>
#include <optional>
#include <set>

#include <dlfcn.h>
#include <glog/logging.h>
#include <nccl.h>

#include "infini_train/comm/nccl/watchdog.h"
#include "infini_train/core/bytes.h"
#include "infini_train/core/profiler.h"
#include "infini_train/kernels/cuda/runtime.h"

// The library is large, so it is loaded on first use, and a single rank runs without it.
#define INFINI_NCCL(name)                                                                 \
  [] {                                                                                    \
    static auto* const function = reinterpret_cast<decltype(&(name))>(NcclSymbol(#name)); \
    return function;                                                                      \
  }()

namespace infini_train::comm {
namespace {

void* NcclSymbol(const char* name) {
  static void* const library = dlopen("libnccl.so.2", RTLD_NOW);
  INFINI_CHECK(library != nullptr, "several ranks on GPUs need NCCL, and libnccl.so.2 cannot be loaded");
  void* symbol = dlsym(library, name);
  INFINI_CHECK(symbol != nullptr, "this NCCL is too old: it lacks {}", name);
  return symbol;
}

std::string DescribeNccl(ncclResult_t result) {
  if (result == ncclSuccess) return "";
  return fmt::format("NCCL says: {}. {}", INFINI_NCCL(ncclGetErrorString)(result),
                     INFINI_NCCL(ncclGetLastError)(nullptr));
}

void CheckNccl(ncclResult_t result) {
  if (result == ncclRemoteError) throw PeerError(DescribeNccl(result));
  INFINI_CHECK(result == ncclSuccess, "{}", DescribeNccl(result));
}

ncclDataType_t NcclType(DType dtype) {
  switch (dtype) {
    case DType::kInt32:
      return ncclInt32;
    case DType::kInt64:
      return ncclInt64;
    case DType::kFloat16:
      return ncclFloat16;
    case DType::kBFloat16:
      return ncclBfloat16;
    case DType::kFloat32:
      return ncclFloat32;
    case DType::kFloat64:
      return ncclFloat64;
    default:
      return ncclUint8;  // The other dtypes all take a byte.
  }
}

ncclRedOp_t NcclOperator(Reduction reduction) {
  return reduction == Reduction::kSum ? ncclSum : reduction == Reduction::kMax ? ncclMax : ncclMin;
}

// See Note [Streams and memory]: the tensors live until the stream that gave them has waited for their use.
class NcclPending final : public Pending {
 public:
  NcclPending(Stream origin, std::shared_ptr<Watchdog::Watch> watch, std::vector<Tensor> tensors)
      : origin_(origin), watch_(std::move(watch)), tensors_(std::move(tensors)) {}
  ~NcclPending() override { HoldBack(origin_); }

  void Wait() override {
    if (const Stream current = Stream::Current(origin_.device); current != origin_) {
      INFINI_CUDA_CHECK(HoldBack(current));
    }
  }

 private:
  cudaError_t HoldBack(Stream stream) const {
    return cudaStreamWaitEvent(static_cast<cudaStream_t>(stream.handle), watch_->event());
  }

  const Stream origin_;
  const std::shared_ptr<Watchdog::Watch> watch_;
  const std::vector<Tensor> tensors_;
};

class NcclTransport final : public Transport {
 public:
  NcclTransport(const ProcessGroup& group, Timeout timeout) : device_(group.device()), size_(group.size()) {
    INFINI_CUDA_CHECK(cudaSetDevice(device_.index));
    // With priority, a collective starts beside a long run of kernels instead of after it.
    int lowest = 0, highest = 0;
    INFINI_CUDA_CHECK(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    INFINI_CUDA_CHECK(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, highest));

    ncclUniqueId id = {};
    if (group.rank() == 0) CheckNccl(INFINI_NCCL(ncclGetUniqueId)(&id));
    std::memcpy(&id, group.AllGatherBytes(BytesOf(id))[0].data(), sizeof(id));
    watchdog_.emplace(device_, timeout, [this] {
      ncclResult_t result = ncclSuccess;
      if (communicator_ != nullptr) INFINI_NCCL(ncclCommGetAsyncError)(communicator_, &result);
      return DescribeNccl(result);
    });
    const auto watch = watchdog_->Begin("connect");
    ncclComm_t communicator = nullptr;
    CheckNccl(INFINI_NCCL(ncclCommInitRank)(&communicator, size_, id, group.rank()));
    communicator_ = communicator;
    watch->EndAt(stream_);
  }

  std::unique_ptr<Pending> Start(Operation operation) override {
    INFINI_CHECK(watchdog_, "[{}] the group was used after its job had ended", operation.name);
    const Stream origin = Stream::Current(device_);
    const Stream own = {device_, stream_};
    own.WaitFor(origin);
    const StreamGuard guard(own);
    std::optional<Profiler::Span> span;
    if (Profiler::IsWatching()) {
      const double bytes = operation.tensors[0].bytes();
      span.emplace(device_, fmt::format("comm.{}", operation.name), infini_train::Work{.bytes = bytes});
    }
    auto watch = watchdog_->Begin(operation.name);
    operation.call();
    watch->EndAt(stream_);
    return std::make_unique<NcclPending>(origin, std::move(watch), std::move(operation.tensors));
  }

  void Close(bool failed) override {
    watchdog_.reset();
    cudaSetDevice(device_.index);
    (failed ? INFINI_NCCL(ncclCommAbort) : INFINI_NCCL(ncclCommDestroy))(communicator_);
  }

  void AllReduce(Buffer x, Reduction reduction) override {
    CheckNccl(INFINI_NCCL(ncclAllReduce)(x.data, x.data, x.count, NcclType(x.dtype), NcclOperator(reduction),
                                         communicator_, stream_));
  }

  void Reduce(Buffer x, int root, Reduction reduction) override {
    CheckNccl(INFINI_NCCL(ncclReduce)(x.data, x.data, x.count, NcclType(x.dtype), NcclOperator(reduction),
                                      root, communicator_, stream_));
  }

  void Broadcast(Buffer x, int root) override {
    CheckNccl(INFINI_NCCL(ncclBroadcast)(x.data, x.data, x.bytes(), ncclUint8, root, communicator_, stream_));
  }

  void AllGather(Buffer whole, Buffer part) override {
    CheckNccl(
        INFINI_NCCL(ncclAllGather)(part.data, whole.data, part.bytes(), ncclUint8, communicator_, stream_));
  }

  void ReduceScatter(Buffer part, Buffer whole, Reduction reduction) override {
    CheckNccl(INFINI_NCCL(ncclReduceScatter)(whole.data, part.data, part.count, NcclType(part.dtype),
                                             NcclOperator(reduction), communicator_, stream_));
  }

  // Before 2.28, NCCL has it only as a group of transfers.
  void AllToAll(Buffer out, Buffer in) override {
    const int64_t bytes = in.bytes() / size_;
    std::vector<Buffer> sends, receives;
    for (int peer = 0; peer < size_; ++peer) {
      sends.push_back({.data = in.data + peer * bytes, .count = bytes, .peer = peer});
      receives.push_back({.data = out.data + peer * bytes, .count = bytes, .peer = peer});
    }
    Exchange(sends, receives);
  }

  void Exchange(const std::vector<Buffer>& sends, const std::vector<Buffer>& receives) override {
    CheckNccl(INFINI_NCCL(ncclGroupStart)());
    for (const Buffer& x : sends) {
      CheckNccl(INFINI_NCCL(ncclSend)(x.data, x.bytes(), ncclUint8, x.peer, communicator_, stream_));
    }
    for (const Buffer& x : receives) {
      CheckNccl(INFINI_NCCL(ncclRecv)(x.data, x.bytes(), ncclUint8, x.peer, communicator_, stream_));
    }
    CheckNccl(INFINI_NCCL(ncclGroupEnd)());
  }

 private:
  const Device device_;
  const int size_;
  cudaStream_t stream_ = nullptr;  // Never destroyed, since a profiler's events may outlive the group.
  std::atomic<ncclComm_t> communicator_ = nullptr;
  std::optional<Watchdog> watchdog_;
};

}  // namespace

void ConfigureNccl(const ProcessGroup& world, const std::string& interface) {
  const auto gpus = world.AllGatherBytes(BytesOf(kernels::cuda::PropertiesOf(world.device()).uuid));
  const bool is_shared = std::set(gpus.begin(), gpus.end()).size() < gpus.size();
  LOG_IF(WARNING, is_shared && world.rank() == 0) << "some ranks share a GPU, which is right but slow";
  // The other threads of this process wait here, and so do not read the environment meanwhile.
  static std::once_flag configured;
  std::call_once(configured, [&] {
    if (!interface.empty()) setenv("NCCL_SOCKET_IFNAME", ("=" + interface).c_str(), 0);
    setenv("NCCL_RAS_ENABLE", "0", 0);  // A diagnostic service, on ports of its own.
    if (!is_shared) return;
    setenv("NCCL_HOSTID", fmt::format("rank {}", world.rank()).c_str(), 0);
    setenv("NCCL_IB_DISABLE", "1", 0);
  });
}

std::shared_ptr<Transport> ConnectNccl(const ProcessGroup& group, Timeout timeout) {
  return std::make_shared<NcclTransport>(group, timeout);
}

}  // namespace infini_train::comm
