#include "infini_train/core/backend.h"

#include <cstring>
#include <fstream>
#include <string>

#include <sys/mman.h>

#include "infini_train/kernels/cpu/general.h"
#include "infini_train/kernels/cpu/multiplier.h"
#include "infini_train/kernels/cpu/register.h"

namespace infini_train {
namespace kernels::cpu {
namespace {

int64_t AvailableBytes() {
  std::ifstream meminfo("/proc/meminfo");
  int64_t kibibytes = 0;
  for (std::string line; std::getline(meminfo, line);) {
    if (line.starts_with("MemAvailable:") || line.starts_with("SwapFree:")) {
      kibibytes += std::stoll(line.substr(line.find(':') + 1));
    }
  }
  return kibibytes << 10;
}

class CpuBackend final : public Backend {
 public:
  int device_count() const override { return 1; }
  DeviceInfo Describe(int /*index*/) const override {
    return {.name = "CPU", .fast_bfloat16 = Multiplier::For(DType::kBFloat16).dtype == DType::kBFloat16};
  }

  void* Allocate(int /*index*/, int64_t bytes) override {
    // Linux would grant more than it has, and kill the process without a word on first touch.
    if (bytes > AvailableBytes()) return nullptr;
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return nullptr;
    madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
  }
  void Free(int /*index*/, void* memory, int64_t bytes) override { munmap(memory, bytes); }

  void Copy(Stream /*stream*/, void* to, const void* from, int64_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
};

}  // namespace
}  // namespace kernels::cpu

Backend* RegisterCpuBackend() {
  kernels::cpu::RegisterAttention();
  kernels::cpu::RegisterCachedAttention();
  kernels::cpu::RegisterCrossEntropy();
  kernels::cpu::RegisterElementwise();
  kernels::cpu::RegisterEmbedding();
  kernels::cpu::RegisterGeneral();
  kernels::cpu::RegisterMatmul();
  kernels::cpu::RegisterMatvec();
  kernels::cpu::RegisterNorm();
  kernels::cpu::RegisterQuantize();
  kernels::cpu::RegisterSample();
  kernels::cpu::RegisterSum();
  return new kernels::cpu::CpuBackend;
}

}  // namespace infini_train
