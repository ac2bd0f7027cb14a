#pragma once

#include "infini_train/comm/host_transport.h"

namespace infini_train::comm {

// Starts MPI, whose world must be as the launcher described it. Closing the transport ends MPI.
std::shared_ptr<HostTransport> ConnectMpi(int rank, int size, Timeout timeout);

}  // namespace infini_train::comm
