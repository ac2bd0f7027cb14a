#include "infini_train/comm/mpi/mpi.h"

namespace infini_train::comm {

std::shared_ptr<HostTransport> ConnectMpi(int /*rank*/, int /*size*/, Timeout /*timeout*/) {
  Fail("this build has no MPI (USE_MPI is off); start the ranks with infini_run");
}

}  // namespace infini_train::comm
