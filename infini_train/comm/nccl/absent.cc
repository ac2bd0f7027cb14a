#include "infini_train/comm/nccl/nccl.h"

namespace infini_train::comm {

void ConfigureNccl(const ProcessGroup& /*world*/, const std::string& /*interface*/) {}

std::shared_ptr<Transport> ConnectNccl(const ProcessGroup& /*group*/, Timeout /*timeout*/) {
  Fail("several ranks on GPUs need NCCL, and this build has none (USE_NCCL is off)");
}

}  // namespace infini_train::comm
