#pragma once

namespace infini_train {

// How many threads share the CPU kernels that the calling thread runs. Always 1 in a build without OpenMP.
int ThreadCount();
void SetThreadCount(int count);

}  // namespace infini_train
