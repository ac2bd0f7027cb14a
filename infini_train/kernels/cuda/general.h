#pragma once

// The kernels of the everyday ops: one function for each file of them.
namespace infini_train::kernels::cuda {

void RegisterConvolution();
void RegisterDropout();
void RegisterFold();
void RegisterFunctions();
void RegisterIndex();
void RegisterPool();
void RegisterSoftmax();
void RegisterSort();

inline void RegisterGeneral() {
  RegisterConvolution();
  RegisterDropout();
  RegisterFold();
  RegisterFunctions();
  RegisterIndex();
  RegisterPool();
  RegisterSoftmax();
  RegisterSort();
}

}  // namespace infini_train::kernels::cuda
