#include "infini_train/comm/world.h"

#include <charconv>
#include <csignal>
#include <cstdlib>
#include <future>
#include <mutex>
#include <optional>
#include <random>

#include "infini_train/comm/gloo.h"
#include "infini_train/comm/mpi/mpi.h"
#include "infini_train/comm/nccl/nccl.h"
#include "infini_train/comm/placement.h"
#include "infini_train/comm/rendezvous.h"
#include "infini_train/io/file.h"

namespace infini_train::comm {
namespace {

using RankBody = std::function<void(const ProcessGroup&)>;

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::optional<int> NumberIn(const char* variable) {
  const std::string text = Variable(variable);
  if (text.empty()) return std::nullopt;
  int number = -1;
  const char* end = text.data() + text.size();
  INFINI_CHECK(std::from_chars(text.data(), end, number).ptr == end && number >= 0,
               "the environment variable {} is '{}', not a count", variable, text);
  return number;
}

// This process's place in the job, from what its launcher left in the environment.
struct Launch {
  int process = 0;
  int processes = 1;
  bool by_mpi = false;
};

// infini_run and torchrun come first, since srun or mpirun may have started them.
Launch FindLaunch() {
  if (const auto processes = NumberIn("WORLD_SIZE"), process = NumberIn("RANK"); processes && process) {
    INFINI_CHECK(*process < *processes, "RANK is {}, but WORLD_SIZE is only {}", *process, *processes);
    return {*process, *processes};
  }
  if (const auto processes = NumberIn("OMPI_COMM_WORLD_SIZE")) {
    return {NumberIn("OMPI_COMM_WORLD_RANK").value_or(0), *processes, *processes > 1};
  }
  const int tasks = NumberIn("SLURM_STEP_NUM_TASKS").value_or(1);
  return tasks > 1 ? Launch{NumberIn("SLURM_PROCID").value_or(0), tasks, true} : Launch();
}

// Processes started by hand have only their command line in common.
Meeting MeetingOfProcesses() {
  INFINI_CHECK(!Variable("MASTER_ADDR").empty() && NumberIn("MASTER_PORT"),
               "WORLD_SIZE is set, but not MASTER_ADDR and MASTER_PORT; infini_run sets them all");
  const std::string job = JobId().empty() ? io::ReadFile("/proc/self/cmdline") : JobId();
  return {.endpoint = Endpoint::Parse(Variable("MASTER_ADDR") + ":" + Variable("MASTER_PORT")),
          .job = fmt::format("{}/{}", job, RestartCount())};
}

// The ranks of this process, in a job of several.
class LocalRanks {
 public:
  LocalRanks(const WorldOptions& options, const Launch& launch)
      : options_(options),
        launch_(launch),
        size_(launch.processes * options.threads),
        timeout_(std::chrono::ceil<Timeout>(std::chrono::duration<double>(options.timeout_seconds))) {
    if (launch.by_mpi) return;
    if (launch.processes > 1) {
      meeting_ = MeetingOfProcesses();
    } else {
      listener_ = Socket::Listen({"127.0.0.1", 0});
      std::random_device entropy;
      meeting_ = {.endpoint = listener_.local_endpoint(), .job = fmt::format("{}/{}", entropy(), entropy())};
    }
    meeting_.size = size_;
    meeting_.timeout = timeout_;
  }

  // Throws the first failure.
  void Run(const RankBody& body) {
    std::vector<std::future<void>> threads(options_.threads);
    for (int i = 0; i < options_.threads; ++i) {
      // MPI must start and end on the main thread.
      threads[i] = std::async(options_.threads > 1 ? std::launch::async : std::launch::deferred,
                              [&, i] { RunRank(launch_.process * options_.threads + i, body); });
    }
    for (const auto& thread : threads) thread.wait();
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  // Returns this machine's address on the way to the others, unless MPI keeps that to itself.
  std::string Connect(int rank, Transports& transports) {
    if (launch_.by_mpi) {
      transports.host = ConnectMpi(rank, size_, timeout_);
      return "";
    }
    Meeting meeting = meeting_;
    meeting.member = rank;
    const bool by_torchrun = launch_.processes > 1 && Variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
    const Rendezvous rendezvous = by_torchrun
                                      ? MeetThroughTorchrun(meeting)
                                      : MeetRanks(meeting, rank == 0 ? std::move(listener_) : Socket());
    transports.host = ConnectGloo(rendezvous.address, rank, size_, timeout_, rendezvous.share);
    return rendezvous.address;
  }

  void RunRank(int rank, const RankBody& body) {
    const auto transports = std::make_shared<Transports>(timeout_);
    try {
      const std::string address = Connect(rank, *transports);
      const auto [device, single_machine] =
          PlaceRank({rank, size_, Device::Cpu(), transports}, options_.device, options_.threads);
      const ProcessGroup world(rank, size_, device, transports);
      if (device.type == DeviceType::kCuda) {
        ConfigureNccl(world, !address.empty() ? InterfaceOf(address) : single_machine ? "lo" : "");
      }
      transports->ConnectDevices(world);
      body(world);
      Synchronize(device);
      world.Barrier();
    } catch (...) {
      std::call_once(failed_, [&] { failure_ = std::current_exception(); });
      if (transports->host) transports->Close(true);
      return;
    }
    transports->Close(false);
  }

  const WorldOptions& options_;
  const Launch launch_;
  const int size_;
  const Timeout timeout_;
  Meeting meeting_;
  Socket listener_;
  std::once_flag failed_;
  std::exception_ptr failure_;
};

}  // namespace

void RunRanks(const WorldOptions& options, const RankBody& body) {
  const Launch launch = FindLaunch();
  const int64_t size = int64_t{launch.processes} * options.threads;
  INFINI_CHECK(size >= 1 && size <= kMaxRanks, "a job has 1 to {} ranks, not {} processes of {} threads",
               kMaxRanks, launch.processes, options.threads);
  INFINI_CHECK(options.timeout_seconds > 0 && options.timeout_seconds <= 1e6,
               "the timeout for communication must be above 0 and at most 1000000 seconds, not {}",
               options.timeout_seconds);
  INFINI_CHECK(!launch.by_mpi || options.threads == 1,
               "under mpirun or srun a process is one rank; start more processes, or use infini_run");
  if (size == 1) return body(ProcessGroup(Device::Parse(options.device)));

  std::signal(SIGPIPE, SIG_IGN);  // Gloo writes to sockets that a dead rank has closed.
  LocalRanks(options, launch).Run(body);
}

int RestartCount() { return NumberIn("TORCHELASTIC_RESTART_COUNT").value_or(0); }

std::string JobId() {
  const std::string id = Variable("TORCHELASTIC_RUN_ID");
  return id == "none" ? "" : id;
}

}  // namespace infini_train::comm
