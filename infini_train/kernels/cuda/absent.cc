// Takes the CUDA back end's place in a build without it.

#include "infini_train/core/backend.h"

namespace infini_train {

Backend* RegisterCudaBackend() { return nullptr; }

}  // namespace infini_train
