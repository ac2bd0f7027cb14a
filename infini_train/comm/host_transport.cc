#include "infini_train/comm/host_transport.h"

#include <algorithm>
#include <exception>
#include <utility>

namespace infini_train::comm {
namespace {

class HostPending final : public Pending {
 public:
  explicit HostPending(std::future<void> done) : done_(std::move(done)) {}
  // A failing rank must not wait for others, which may be waiting for it elsewhere.
  ~HostPending() override {
    if (done_.valid() && std::uncaught_exceptions() == 0) done_.wait();
  }

  void Wait() override { done_.get(); }

 private:
  std::future<void> done_;
};

template <typename T, Reduction kReduction>
void ReduceElements(void* out, const void* a, const void* b, size_t count) {
  using Wide = std::conditional_t<IsHalf(DTypeOf<T>()), float, T>;
#pragma omp simd
  for (size_t i = 0; i < count; ++i) {
    const auto x = Convert<Wide>(static_cast<const T*>(a)[i]);
    const auto y = Convert<Wide>(static_cast<const T*>(b)[i]);
    const Wide extreme = (x < y) == (kReduction == Reduction::kMax) ? y : x;
    static_cast<T*>(out)[i] = Convert<T, Wide>(kReduction == Reduction::kSum ? x + y : extreme);
  }
}

}  // namespace

std::unique_ptr<Pending> HostTransport::Start(Operation operation) {
  std::unique_lock lock(mutex_);
  INFINI_CHECK(!closed_, "[{}] the group was used after its job had ended", operation.name);
  if (!thread_.joinable()) thread_ = std::thread(&HostTransport::Serve, shared_from_this());
  tasks_.push_back({.operation = std::move(operation)});
  auto pending = std::make_unique<HostPending>(tasks_.back().done.get_future());
  lock.unlock();
  changed_.notify_one();
  return pending;
}

void HostTransport::Close(bool failed) {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  changed_.notify_one();
  // Nothing can wake a thread that is inside a collective. It owns all that it uses, and ends by the timeout.
  if (thread_.joinable()) failed ? thread_.detach() : thread_.join();
  Disconnect(failed);
}

void HostTransport::Serve() {
  std::string failure;
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closed_ || !tasks_.empty(); });
    if (closed_) return;
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();

    try {
      if (failure.empty()) task.operation.call();
    } catch (const std::exception& error) {
      failure = fmt::format("[{}] another rank failed or did not answer in time: {}", task.operation.name,
                            error.what());
    }
    task.operation = {};  // So that the tensors are the caller's alone when Wait returns.
    if (failure.empty()) {
      task.done.set_value();
    } else {
      task.done.set_exception(std::make_exception_ptr(PeerError(failure)));
    }
  }
}

Reducer ReducerFor(DType dtype, Reduction reduction) {
  Reducer reducer = nullptr;
  DispatchDType(ReducibleTypes(), dtype, "reduce", [&]<typename T>() {
    reducer = reduction == Reduction::kSum   ? ReduceElements<T, Reduction::kSum>
              : reduction == Reduction::kMax ? ReduceElements<T, Reduction::kMax>
                                             : ReduceElements<T, Reduction::kMin>;
  });
  return reducer;
}

}  // namespace infini_train::comm
