#include "infini_train/comm/placement.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include <sched.h>
#include <unistd.h>

#include "infini_train/core/bytes.h"
#include "infini_train/core/threads.h"

namespace infini_train::comm {
namespace {

struct Seat {
  std::array<char, 256> host{};
  cpu_set_t cores{};
  DeviceType device_type = DeviceType::kCpu;
};

cpu_set_t AllowedCores() {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof(cores), &cores);
  return cores;
}

}  // namespace

int AvailableCores() {
  const cpu_set_t cores = AllowedCores();
  return CPU_COUNT(&cores);
}

Placement PlaceRank(const ProcessGroup& world, const std::string& device_name, int ranks_in_process) {
  Device device = Device::Parse(device_name);
  Seat mine = {.cores = AllowedCores(), .device_type = device.type};
  gethostname(mine.host.data(), mine.host.size() - 1);

  const std::vector<std::string> seats = world.AllGatherBytes(BytesOf(mine));
  int neighbours = 0, neighbours_before = 0, on_my_cores = 0;
  for (int rank = 0; rank < world.size(); ++rank) {
    Seat seat;
    std::memcpy(&seat, seats[rank].data(), sizeof(seat));
    INFINI_CHECK(seat.device_type == device.type,
                 "rank {} and rank {} would compute on different kinds of device", world.rank(), rank);
    if (seat.host != mine.host) continue;
    ++neighbours;
    if (rank < world.rank()) ++neighbours_before;
    CPU_AND(&seat.cores, &seat.cores, &mine.cores);
    if (CPU_COUNT(&seat.cores) > 0) ++on_my_cores;
  }
  // A launcher or user that sets the variable has already thought of the other processes.
  const int sharers = std::getenv("OMP_NUM_THREADS") != nullptr ? ranks_in_process : std::max(1, on_my_cores);
  SetThreadCount(std::max(1, ThreadCount() / sharers));

  if (device != Device::Cpu()) {
    const bool is_named = device_name.find(':') != std::string::npos;
    const int devices = is_named ? 1 : DeviceCount(device.type);
    INFINI_CHECK(ranks_in_process <= devices,
                 "{} ranks as threads need a GPU each, and have {}; ranks as processes can share one",
                 ranks_in_process, devices);
    if (!is_named) device.index = neighbours_before % devices;
  }
  return {device, neighbours == world.size()};
}

}  // namespace infini_train::comm
