#pragma once

#include <string>

#include "infini_train/comm/process_group.h"

// Where a rank computes, given the other ranks on its machine.
namespace infini_train::comm {

// How many cores this process may run on.
int AvailableCores();

struct Placement {
  Device device;
  bool single_machine = false;
};

// Collective. Gives the calling thread its share of the CPU threads, and picks its device.
Placement PlaceRank(const ProcessGroup& world, const std::string& device_name, int ranks_in_process);

}  // namespace infini_train::comm
