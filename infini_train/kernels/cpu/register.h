#pragma once

// One function for each file of kernels, called by RegisterCpuBackend.
namespace infini_train::kernels::cpu {

void RegisterAttention();
void RegisterCachedAttention();
void RegisterCrossEntropy();
void RegisterElementwise();
void RegisterEmbedding();
void RegisterMatmul();
void RegisterMatvec();
void RegisterNorm();
void RegisterQuantize();
void RegisterSample();
void RegisterSum();

}  // namespace infini_train::kernels::cpu
