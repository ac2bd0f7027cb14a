#include "infini_train/comm/mpi/mpi.h"

#include <array>
#include <atomic>
#include <climits>
#include <cstring>

#include <mpi.h>

// NOLINTBEGIN(bugprone-casting-through-void): Open MPI's constants do.
namespace infini_train::comm {
namespace {

void CheckMpi(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> message{};
  int length = 0;
  MPI_Error_string(status, message.data(), &length);
  Fail("MPI says: {}", message.data());
}

int MpiCount(int64_t count) {
  INFINI_CHECK(count <= INT_MAX, "MPI cannot move {} values for each rank at once", count);
  return count;
}

// Only the size matters, since we bring our own reductions.
MPI_Datatype MpiType(DType dtype) {
  const int64_t size = SizeOf(dtype);
  return size == 1 ? MPI_UINT8_T : size == 2 ? MPI_UINT16_T : size == 4 ? MPI_UINT32_T : MPI_UINT64_T;
}

// An MPI operator is a plain function, so each dtype and reduction has its own.
template <typename T, Reduction kReduction>
MPI_Op MpiOperator() {
  static auto* const op = [] {
    MPI_Op created = MPI_OP_NULL;
    const auto apply = [](void* in, void* in_out, int* count, MPI_Datatype* /*type*/) {
      ReducerFor(DTypeOf<T>(), kReduction)(in_out, in, in_out, *count);
    };
    CheckMpi(MPI_Op_create(apply, /*commute=*/1, &created));
    return created;
  }();
  return op;
}

MPI_Op MpiOperator(DType dtype, Reduction reduction) {
  MPI_Op op = MPI_OP_NULL;
  DispatchDType(ReducibleTypes(), dtype, "reduce", [&]<typename T>() {
    op = reduction == Reduction::kSum   ? MpiOperator<T, Reduction::kSum>()
         : reduction == Reduction::kMax ? MpiOperator<T, Reduction::kMax>()
                                        : MpiOperator<T, Reduction::kMin>();
  });
  return op;
}

// Uses the non-blocking collectives, because the blocking ones have no timeout and spin on a core.
class MpiTransport final : public HostTransport {
 public:
  MpiTransport(MPI_Comm parent, int color, Timeout timeout) : timeout_(timeout) {
    CheckMpi(MPI_Comm_split(parent, color, 0, &communicator_));
    CheckMpi(MPI_Comm_rank(communicator_, &rank_));
    CheckMpi(MPI_Comm_size(communicator_, &size_));
    ++open_transports;
  }

  std::shared_ptr<HostTransport> Split(int color, int /*rank*/, int /*size*/,
                                       const ShareBytes& /*share*/) override {
    return std::make_shared<MpiTransport>(communicator_, color, timeout_);
  }

  void AllReduce(Buffer x, Reduction reduction) override {
    CheckMpi(MPI_Iallreduce(MPI_IN_PLACE, x.data, MpiCount(x.count), MpiType(x.dtype),
                            MpiOperator(x.dtype, reduction), communicator_, NewRequest()));
    Finish();
  }

  void Reduce(Buffer x, int root, Reduction reduction) override {
    const bool is_root = root == rank_;
    CheckMpi(MPI_Ireduce(is_root ? MPI_IN_PLACE : x.data, is_root ? x.data : nullptr, MpiCount(x.count),
                         MpiType(x.dtype), MpiOperator(x.dtype, reduction), root, communicator_,
                         NewRequest()));
    Finish();
  }

  void Broadcast(Buffer x, int root) override {
    CheckMpi(MPI_Ibcast(x.data, MpiCount(x.count), MpiType(x.dtype), root, communicator_, NewRequest()));
    Finish();
  }

  void AllGather(Buffer whole, Buffer part) override {
    const bool in_place = part.data == whole.data + rank_ * part.bytes();
    CheckMpi(MPI_Iallgather(in_place ? MPI_IN_PLACE : part.data, MpiCount(part.count), MpiType(part.dtype),
                            whole.data, MpiCount(part.count), MpiType(part.dtype), communicator_,
                            NewRequest()));
    Finish();
  }

  // MPI's way of working in place puts the result at the start of the whole.
  void ReduceScatter(Buffer part, Buffer whole, Reduction reduction) override {
    MpiCount(whole.count);
    result_.resize(part.bytes());
    CheckMpi(MPI_Ireduce_scatter_block(whole.data, result_.data(), MpiCount(part.count), MpiType(part.dtype),
                                       MpiOperator(part.dtype, reduction), communicator_, NewRequest()));
    Finish();
    std::memcpy(part.data, result_.data(), part.bytes());
  }

  void AllToAll(Buffer out, Buffer in) override {
    const int count = MpiCount(in.count / size_);
    CheckMpi(MPI_Ialltoall(in.data, count, MpiType(in.dtype), out.data, count, MpiType(in.dtype),
                           communicator_, NewRequest()));
    Finish();
  }

  void Exchange(const std::vector<Buffer>& sends, const std::vector<Buffer>& receives) override {
    for (const Buffer& x : receives) {
      CheckMpi(
          MPI_Irecv(x.data, MpiCount(x.count), MpiType(x.dtype), x.peer, 0, communicator_, NewRequest()));
    }
    for (const Buffer& x : sends) {
      CheckMpi(
          MPI_Isend(x.data, MpiCount(x.count), MpiType(x.dtype), x.peer, 0, communicator_, NewRequest()));
    }
    Finish();
  }

 private:
  // After a failure the process exits without this, and for that its launcher ends the others.
  void Disconnect(bool failed) override {
    if (!failed && --open_transports == 0) MPI_Finalize();
  }

  MPI_Request* NewRequest() { return &requests_.emplace_back(); }

  // MPI makes progress only while asked.
  void Finish() {
    const Clock::time_point start = Clock::now();
    while (true) {
      int done = 0;
      CheckMpi(MPI_Testall(requests_.size(), requests_.data(), &done, MPI_STATUSES_IGNORE));
      if (done != 0) return requests_.clear();
      const Clock::duration waited = Clock::now() - start;
      INFINI_CHECK(waited < timeout_, "MPI waited for {:g} s", timeout_.count() / 1e3);
      // Sleeping a hundredth of the time so far adds little, and leaves the core to computation.
      if (waited < std::chrono::milliseconds(1)) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::min<Clock::duration>(waited / 100, std::chrono::milliseconds(1)));
      }
    }
  }

  static inline std::atomic<int> open_transports = 0;

  const Timeout timeout_;
  MPI_Comm communicator_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
  std::vector<MPI_Request> requests_;
  std::vector<std::byte> result_;
};

}  // namespace

std::shared_ptr<HostTransport> ConnectMpi(int rank, int size, Timeout timeout) {
  int was_started = 0, threading = 0, mpi_rank = 0, mpi_size = 0;
  MPI_Initialized(&was_started);
  INFINI_CHECK(was_started == 0, "MPI starts only once in a process, so RunRanks cannot start it again");
  CheckMpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threading));
  INFINI_CHECK(threading == MPI_THREAD_MULTIPLE, "this MPI does not support MPI_THREAD_MULTIPLE");
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_rank(MPI_COMM_WORLD, &mpi_rank);
  MPI_Comm_size(MPI_COMM_WORLD, &mpi_size);
  INFINI_CHECK(mpi_rank == rank && mpi_size == size,
               "the launcher started {} processes, but MPI sees {}; give srun --mpi=pmix", size, mpi_size);
  return std::make_shared<MpiTransport>(MPI_COMM_WORLD, 0, timeout);
}

}  // namespace infini_train::comm
// NOLINTEND(bugprone-casting-through-void)
