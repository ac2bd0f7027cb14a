#pragma once

// One function for each file of kernels, called by RegisterCpuBackend.
namespace infini_train::kernels::cpu {

void RegisterAttention();
void RegisterCrossEntropy();
void RegisterElementwise();
void RegisterEmbedding();
void RegisterMatmul();
void RegisterNorm();
void RegisterSum();

}  // namespace infini_train::kernels::cpu
