#pragma once

#include "infini_train/kernels/cuda/hopper.cuh"
#include "infini_train/kernels/cuda/panel_map.h"

// Brings attention's tiles into shared memory: by Hopper's copy engine, or else by all threads of the block.
namespace infini_train::kernels::cuda {

// A 16-bit tensor (batch, length, heads, size).
struct Heads {
  static Heads Output(const Tensor& x) { return Of(x, x.mutable_data()); }
  static Heads Of(const Tensor& x, void* data) {
    return {static_cast<uint16_t*>(data), x.stride(0), x.stride(2), static_cast<int>(x.stride(1))};
  }

  __device__ uint16_t* At(int4 index) const {
    return data + index.x * batch_stride + int64_t{index.y} * token_stride + index.z * head_stride + index.w;
  }

  uint16_t* data;
  int64_t batch_stride, head_stride;
  int token_stride;
};

struct InputHeads {
  explicit InputHeads(const Tensor& x)
      : panels(PropertiesOf(x.device()).major == 9 ? InputPanels(x, 1) : CUtensorMap()),
        heads(Heads::Of(x, const_cast<void*>(x.data()))),
        length(x.size(1)),
        size(x.size(3)) {}

  CUtensorMap panels;
  Heads heads;
  int length, size;
};

// Starts copying `kBytes` to shared memory, or zeros if not `valid`.
template <int kBytes>
__device__ void StartCopy(uint32_t to, const void* from, bool valid) {
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid ? 16 : 0)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(kBytes),
                 "r"(valid ? kBytes : 0)
                 : "memory");
  }
}

__device__ inline void AwaitOwnCopies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Start copies 64 tokens from `first` on, with zeros past the edges. Finish waits for all that were started,
// and is also the barrier after which the stage read last may be refilled. The whole block calls both.
class HeadCopies {
 public:
  static constexpr int kSharedBytes = 8;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // `offset` is where in shared memory it may keep its barrier.
  __device__ explicit HeadCopies(int offset)
      : barrier_{static_cast<uint32_t>(__cvta_generic_to_shared(SharedMemory())) + offset} {
    if (!is_copier_) return;
    barrier_.Init(1);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  __device__ void Start(Panel to, const InputHeads& from, int4 first) const {
    if (!is_copier_) return;
    barrier_.Expect(Panel::kBytes);
    StartPanelCopy(to, from.panels, first, barrier_);
  }

  __device__ void Finish() {
    if (is_copier_) {
      barrier_.ArriveExpecting(0);
      barrier_.Wait(phase_);
    }
    ++phase_;
    __syncthreads();
  }

 private:
  const bool is_copier_ = threadIdx.x == 0;
  const Barrier barrier_;
  int phase_ = 0;
#else
  __device__ explicit HeadCopies(int /*offset*/) {}

  __device__ static void Start(Panel to, const InputHeads& from, int4 first) {
    constexpr int kRowsAtOnce = kTileThreads / 8;
    const int row = threadIdx.x / 8, chunk = threadIdx.x % 8;
    const int token = first.y + row, column = first.w + chunk * 8;
    const uint16_t* source = from.heads.At({first.x, token, first.z, column});
#pragma unroll
    for (int i = 0; i < kTile; i += kRowsAtOnce) {
      StartCopy<16>(to.Chunk(row, chunk) + i * 128, source + i * from.heads.token_stride,
                    token + i < from.length && column < from.size);
    }
  }

  __device__ static void Finish() {
    AwaitOwnCopies();
    __syncthreads();
  }
#endif
};

}  // namespace infini_train::kernels::cuda
