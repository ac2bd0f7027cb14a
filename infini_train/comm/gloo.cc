#include "infini_train/comm/gloo.h"

#include <utility>

#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/alltoall.h>
#include <gloo/broadcast.h>
#include <gloo/reduce.h>
#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>

namespace infini_train::comm {
namespace {

class GlooContext final : public gloo::Context {
 public:
  GlooContext(std::shared_ptr<gloo::transport::Device> device, int rank, int size, Timeout timeout,
              const ShareBytes& share)
      : Context(rank, size) {
    setTimeout(timeout);
    device_ = std::move(device);
    transportContext_ = device_->createContext(rank, size);
    transportContext_->setTimeout(timeout);

    // A pair listens until its one connection comes. Callers have just heard from all ranks, so that is soon.
    std::string addresses;
    for (int peer = 0; peer < size; ++peer) {
      if (peer == rank) continue;
      const std::vector<char> address = transportContext_->createPair(peer)->address().bytes();
      addresses.append(address.begin(), address.end());
    }
    const std::vector<std::string> all = share(addresses);
    for (int peer = 0; peer < size; ++peer) {
      if (peer == rank) continue;
      const size_t length = all[peer].size() / (size - 1);
      const char* address = &all[peer][length * (rank < peer ? rank : rank - 1)];
      try {
        transportContext_->getPair(peer)->connect({address, address + length});
      } catch (const std::exception& error) {
        throw PeerError(fmt::format("cannot connect to another rank: {}", error.what()));
      }
    }
  }
};

class GlooTransport final : public HostTransport {
 public:
  GlooTransport(std::shared_ptr<gloo::transport::Device> device, int rank, int size, Timeout timeout,
                const ShareBytes& share)
      : context_(std::make_shared<GlooContext>(std::move(device), rank, size, timeout, share)),
        sent_(size),
        received_(size) {}

  std::shared_ptr<HostTransport> Split(int /*color*/, int rank, int size, const ShareBytes& share) override {
    return std::make_shared<GlooTransport>(context_->getDevice(), rank, size, context_->getTimeout(), share);
  }

  void AllReduce(Buffer x, Reduction reduction) override {
    gloo::AllreduceOptions options(context_);
    DispatchDType(ReducibleTypes(), x.dtype, "all_reduce",
                  [&]<typename T>() { options.setOutput(reinterpret_cast<T*>(x.data), x.count); });
    options.setReduceFunction(ReducerFor(x.dtype, reduction));
    gloo::allreduce(options);
  }

  void Reduce(Buffer x, int root, Reduction reduction) override {
    ReduceTo(root == context_->rank ? x.data : Scratch(x.bytes()).get(), x, root, reduction);
  }

  void Broadcast(Buffer x, int root) override {
    gloo::BroadcastOptions options(context_);
    options.setOutput(x.data, x.bytes());
    options.setRoot(root);
    gloo::broadcast(options);
  }

  void AllGather(Buffer whole, Buffer part) override {
    gloo::AllgatherOptions options(context_);
    if (part.data != whole.data + context_->rank * part.bytes()) options.setInput(part.data, part.bytes());
    options.setOutput(whole.data, whole.bytes());
    gloo::allgather(options);
  }

  // Gloo's own takes neither a timeout nor our reducers, and overwrites its input.
  void ReduceScatter(Buffer part, Buffer whole, Reduction reduction) override {
    const auto scratch = Scratch(part.bytes());
    for (int root = 0; root < context_->size; ++root) {
      ReduceTo(root == context_->rank ? part.data : scratch.get(),
               {whole.data + root * part.bytes(), part.count, part.dtype}, root, reduction);
    }
  }

  void AllToAll(Buffer out, Buffer in) override {
    gloo::AlltoallOptions options(context_);
    options.setInput(in.data, in.bytes());
    options.setOutput(out.data, out.bytes());
    gloo::alltoall(options);
  }

  void Exchange(const std::vector<Buffer>& sends, const std::vector<Buffer>& receives) override {
    std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> incoming, outgoing;
    for (const Buffer& x : receives) {
      incoming.push_back(context_->createUnboundBuffer(x.data, x.bytes()));
      incoming.back()->recv(x.peer, received_[x.peer]++);
    }
    for (const Buffer& x : sends) {
      outgoing.push_back(context_->createUnboundBuffer(x.data, x.bytes()));
      outgoing.back()->send(x.peer, sent_[x.peer]++);
    }
    for (const auto& buffer : incoming) buffer->waitRecv();
    for (const auto& buffer : outgoing) buffer->waitSend();
  }

 private:
  // Resets the connections, which the others notice at once. Otherwise they close with the context.
  void Disconnect(bool failed) override {
    if (failed) context_->closeConnections();
  }

  static std::unique_ptr<std::byte[]> Scratch(int64_t bytes) {
    return std::make_unique_for_overwrite<std::byte[]>(bytes);
  }

  // On ranks other than the root, `out` receives partial results.
  void ReduceTo(std::byte* out, Buffer in, int root, Reduction reduction) {
    gloo::ReduceOptions options(context_);
    DispatchDType(ReducibleTypes(), in.dtype, "reduce", [&]<typename T>() {
      if (in.data != out) options.setInput(reinterpret_cast<T*>(in.data), in.count);
      options.setOutput(reinterpret_cast<T*>(out), in.count);
    });
    options.setRoot(root);
    options.setReduceFunction(ReducerFor(in.dtype, reduction));
    gloo::reduce(options);
  }

  const std::shared_ptr<gloo::Context> context_;
  // Transfers so far, by peer. They serve as slots; those of Gloo's collectives start at 2^56.
  std::vector<uint64_t> sent_, received_;
};

}  // namespace

std::shared_ptr<HostTransport> ConnectGloo(const std::string& address, int rank, int size, Timeout timeout,
                                           const ShareBytes& share) {
  auto device = gloo::transport::tcp::CreateDevice(address.c_str());
  share("");  // Before anything listens.
  return std::make_shared<GlooTransport>(std::move(device), rank, size, timeout, share);
}

}  // namespace infini_train::comm
