#include "infini_train/comm/transport.h"

#include "infini_train/comm/host_transport.h"
#include "infini_train/comm/nccl/nccl.h"

namespace infini_train::comm {

void Transports::ConnectDevices(const ProcessGroup& group) {
  if (group.device().type == DeviceType::kCuda) gpu = ConnectNccl(group, timeout);
}

void Transports::Close(bool failed) {
  // Closing NCCL early spoils the others' results, so first they must be unable to agree on a checkpoint.
  host->Close(failed);
  for (const auto& subgroup : subgroups) subgroup->Close(failed);
  if (gpu) gpu->Close(failed);
}

}  // namespace infini_train::comm
