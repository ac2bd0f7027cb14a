#pragma once

#include "infini_train/comm/host_transport.h"

namespace infini_train::comm {

// Connects each rank with every other over TCP, from `address`, which is one of this machine's.
std::shared_ptr<HostTransport> ConnectGloo(const std::string& address, int rank, int size, Timeout timeout,
                                           const ShareBytes& share);

}  // namespace infini_train::comm
