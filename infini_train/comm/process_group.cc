#include "infini_train/comm/process_group.h"

#include <algorithm>
#include <utility>

#include "infini_train/comm/host_transport.h"
#include "infini_train/core/backend.h"
#include "infini_train/core/repeated_work.h"

namespace infini_train::comm {
namespace {

// MPI counts in 32 bits. Longer reductions and broadcasts go in pieces.
constexpr int64_t kMaxCount = int64_t{1} << 30;

Buffer Written(const Tensor& x) { return {static_cast<std::byte*>(x.mutable_data()), x.numel(), x.dtype()}; }

Buffer Read(const Tensor& x) {
  return {static_cast<std::byte*>(const_cast<void*>(x.data())), x.numel(), x.dtype()};
}

template <typename Body>
void ForEachPiece(Buffer x, const Body& body) {
  for (int64_t begin = 0; begin < x.count; begin += kMaxCount) {
    body(Buffer{x.data + begin * SizeOf(x.dtype), std::min(kMaxCount, x.count - begin), x.dtype});
  }
}

bool Overlap(const Tensor& a, const Tensor& b) {
  return a.storage() == b.storage() && a.offset() < b.offset() + b.numel() &&
         b.offset() < a.offset() + a.numel();
}

void CheckReducible(std::string_view name, const Tensor& x) {
  DispatchDType(ReducibleTypes(), x.dtype(), name, []<typename T>() {});
}

// What a group of one makes of a collective.
Work CopyLocally(const Tensor& to, const Tensor& from) {
  if (to.numel() > 0 && !Overlap(to, from)) {
    BackendOf(to.device()).Copy(Stream::Current(to.device()), to.mutable_data(), from.data(), to.bytes());
  }
  return {};
}

}  // namespace

Work::Work() = default;
Work::Work(std::unique_ptr<Pending> pending) : pending_(std::move(pending)) {}
Work::Work(Work&& other) noexcept = default;
Work& Work::operator=(Work&& other) noexcept = default;
Work::~Work() = default;

void Work::Wait() {
  if (const std::unique_ptr<Pending> pending = std::move(pending_)) pending->Wait();
}

ProcessGroup::ProcessGroup(Device device) : device_(device) {}

ProcessGroup::ProcessGroup(int rank, int size, Device device, std::shared_ptr<Transports> transports)
    : rank_(rank), size_(size), device_(device), transports_(std::move(transports)) {}

ProcessGroup ProcessGroup::Split(int color) const {
  if (size_ == 1) return *this;
  const std::vector<std::string> colors = AllGatherBytes(std::to_string(color));
  std::vector<int> members;
  for (int i = 0; i < size_; ++i) {
    if (colors[i] == colors[rank_]) members.push_back(i);
  }
  const int rank = std::ranges::find(members, rank_) - members.begin();
  const int size = members.size();

  auto transports = std::make_shared<Transports>(transports_->timeout);
  transports->host = transports_->host->Split(members[0], rank, size, [&](const std::string& mine) {
    const std::vector<std::string> all = AllGatherBytes(mine);
    std::vector<std::string> ours(size);
    std::ranges::transform(members, ours.begin(), [&](int member) { return all[member]; });
    return ours;
  });
  transports_->subgroups.push_back(transports);
  if (size == 1) return ProcessGroup(device_);
  ProcessGroup group(rank, size, device_, transports);
  transports->ConnectDevices(group);
  return group;
}

template <typename Call>
Work ProcessGroup::Start(std::string_view name, std::vector<Tensor> tensors, const Call& call) const {
  if (size_ == 1 || tensors.empty() || tensors[0].numel() == 0) return {};
  RepeatedWork::NoteHostExchange();
  Transport* transport =
      tensors[0].device() == Device::Cpu() ? transports_->host.get() : transports_->gpu.get();
  INFINI_CHECK(transport != nullptr, "[{}] nothing carries tensors on {} between ranks", name, device_);
  return Work(transport->Start({name, std::move(tensors), [=] { call(*transport); }}));
}

Work ProcessGroup::AllReduce(const Tensor& x, Reduction reduction) const {
  CheckTensor("all_reduce", x);
  CheckReducible("all_reduce", x);
  return Start("all_reduce", {x}, [=, buffer = Written(x)](Transport& transport) {
    ForEachPiece(buffer, [&](Buffer piece) { transport.AllReduce(piece, reduction); });
  });
}

Work ProcessGroup::Reduce(const Tensor& x, int root, Reduction reduction) const {
  CheckTensor("reduce", x);
  CheckReducible("reduce", x);
  CheckRank("reduce", root);
  return Start("reduce", {x}, [=, buffer = root == rank_ ? Written(x) : Read(x)](Transport& transport) {
    ForEachPiece(buffer, [&](Buffer piece) { transport.Reduce(piece, root, reduction); });
  });
}

Work ProcessGroup::Broadcast(const Tensor& x, int root) const {
  CheckTensor("broadcast", x);
  CheckRank("broadcast", root);
  return Start("broadcast", {x}, [=, buffer = root == rank_ ? Read(x) : Written(x)](Transport& transport) {
    ForEachPiece(buffer, [&](Buffer piece) { transport.Broadcast(piece, root); });
  });
}

Work ProcessGroup::AllGather(const Tensor& whole, const Tensor& part) const {
  CheckParts("all_gather", whole, part);
  if (size_ == 1) return CopyLocally(whole, part);
  return Start("all_gather", {whole, part}, [out = Written(whole), in = Read(part)](Transport& transport) {
    transport.AllGather(out, in);
  });
}

Work ProcessGroup::ReduceScatter(const Tensor& part, const Tensor& whole, Reduction reduction) const {
  CheckParts("reduce_scatter", whole, part);
  CheckReducible("reduce_scatter", whole);
  if (size_ == 1) return CopyLocally(part, whole);
  return Start("reduce_scatter", {whole, part},
               [=, out = Written(part), in = Read(whole)](Transport& transport) {
                 transport.ReduceScatter(out, in, reduction);
               });
}

Work ProcessGroup::AllToAll(const Tensor& out, const Tensor& in) const {
  CheckTensor("all_to_all", out);
  CheckTensor("all_to_all", in);
  CheckSameDevice("all_to_all", {out, in});
  INFINI_CHECK(out.dtype() == in.dtype() && out.numel() == in.numel() && in.numel() % size_ == 0,
               "[all_to_all] {} {} and {} {} are not both {} equal parts", out.dtype(), out.shape(),
               in.dtype(), in.shape(), size_);
  INFINI_CHECK(!Overlap(out, in), "[all_to_all] the output overlaps the input");
  if (size_ == 1) return CopyLocally(out, in);
  return Start("all_to_all", {out, in},
               [to = Written(out), from = Read(in)](Transport& transport) { transport.AllToAll(to, from); });
}

Work ProcessGroup::Exchange(const std::vector<Transfer>& sends, const std::vector<Transfer>& receives) const {
  std::vector<Tensor> tensors;
  const auto buffers = [&](const std::vector<Transfer>& transfers, auto access) {
    std::vector<Buffer> pieces;
    for (const Transfer& transfer : transfers) {
      CheckTensor("exchange", transfer.tensor);
      CheckRank("exchange", transfer.peer);
      INFINI_CHECK(transfer.peer != rank_, "[exchange] rank {} cannot be its own peer", rank_);
      if (transfer.tensor.numel() == 0) continue;
      tensors.push_back(transfer.tensor);
      CheckSameDevice("exchange", {tensors[0], transfer.tensor});
      ForEachPiece(access(transfer.tensor),
                   [&](Buffer piece) { pieces.emplace_back(piece).peer = transfer.peer; });
    }
    return pieces;
  };
  const std::vector<Buffer> out = buffers(sends, Read);
  const std::vector<Buffer> in = buffers(receives, Written);
  return Start("exchange", tensors, [=](Transport& transport) { transport.Exchange(out, in); });
}

void ProcessGroup::Barrier() const {
  const Tensor token = Tensor::FromVector<uint8_t>({0}, {1});
  Start("barrier", {token}, [buffer = Written(token)](Transport& transport) {
    transport.AllReduce(buffer, Reduction::kMax);
  }).Wait();
}

std::vector<std::string> ProcessGroup::AllGatherBytes(const std::string& bytes) const {
  const Tensor sizes = Tensor::Empty({size_}, DType::kInt64);
  AllGather(sizes, Tensor::FromVector<int64_t>({std::ssize(bytes)}, {1})).Wait();
  const int64_t* size_of = sizes.data<int64_t>();
  const int64_t longest = std::max<int64_t>(1, *std::max_element(size_of, size_of + size_));

  std::string padded = bytes;
  padded.resize(longest);
  const Tensor all = Tensor::Empty({size_, longest}, DType::kUInt8);
  AllGather(all, Tensor::FromHost(padded.data(), {longest}, DType::kUInt8)).Wait();
  std::vector<std::string> result(size_);
  for (int i = 0; i < size_; ++i)
    result[i].assign(static_cast<const char*>(all.data()) + i * longest, size_of[i]);
  return result;
}

void ProcessGroup::CheckTensor(std::string_view name, const Tensor& x) const {
  INFINI_CHECK(x.is_contiguous(), "[{}] needs a contiguous tensor, not shape {} with strides {}", name,
               x.shape(), x.strides());
  INFINI_CHECK(size_ == 1 || x.device() == device_ || x.device() == Device::Cpu(),
               "[{}] got a tensor on {} in a group on {}", name, x.device(), device_);
}

void ProcessGroup::CheckParts(std::string_view name, const Tensor& whole, const Tensor& part) const {
  CheckTensor(name, whole);
  CheckTensor(name, part);
  CheckSameDevice(name, {whole, part});
  INFINI_CHECK(whole.dtype() == part.dtype() && whole.numel() == size_ * part.numel(),
               "[{}] {} {} is not {} times {} {}", name, whole.dtype(), whole.shape(), size_, part.dtype(),
               part.shape());
  INFINI_CHECK(!Overlap(whole, part) || part.offset() == whole.offset() + rank_ * part.numel(),
               "[{}] the part overlaps the whole, but is not rank {}'s", name, rank_);
}

void ProcessGroup::CheckRank(std::string_view name, int rank) const {
  INFINI_CHECK(rank >= 0 && rank < size_, "[{}] a group of {} has no rank {}", name, size_, rank);
}

}  // namespace infini_train::comm
