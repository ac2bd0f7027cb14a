#pragma once

#include "infini_train/comm/transport.h"

namespace infini_train::comm {

// Collective, and first. Sets those of NCCL's environment variables that the user has not: its sockets stay
// on `interface`, if that is known, and processes that share a GPU pose as separate machines.
void ConfigureNccl(const ProcessGroup& world, const std::string& interface);

// Collective, over the CPU side of `group`.
std::shared_ptr<Transport> ConnectNccl(const ProcessGroup& group, Timeout timeout);

}  // namespace infini_train::comm
