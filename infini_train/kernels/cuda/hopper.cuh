#pragma once

#include <cstdint>

#include <cuda.h>

#include "infini_train/kernels/cuda/tile_product.cuh"

// Hopper's barriers in shared memory, its tensor copy engine, and its widest product. For sm_90a only.
namespace infini_train::kernels::cuda {

// Completes a phase when its count of arrivals, and all the bytes that it was told to expect, have come.
struct Barrier {
  __device__ void Init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  __device__ void ArriveExpecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  // At the same barrier of a block of this cluster.
  __device__ void ArriveIn(int block) const {
    asm volatile(
        "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
        "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(address),
        "r"(block)
        : "memory");
  }
  // Waits for phase `phase`, counting from 0. Phase -1 is complete from the start.
  __device__ void Wait(int phase) const {
    uint32_t done = 0;
    while (done == 0) {
      asm volatile(
          "{ .reg .pred done; mbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2; selp.b32 %0, 1, 0, "
          "done; }"
          : "=r"(done)
          : "r"(address), "r"(phase & 1)
          : "memory");
    }
  }

  uint32_t address;
};

__device__ inline void SynchronizeCluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Starts copying the panel at (row, column) of a matrix, with zeros past its edges. With `kToPair`, it goes
// to both blocks of the cluster, and its bytes count on each one's barrier.
template <bool kToPair>
__device__ void StartPanelCopy(Panel to, const CUtensorMap& matrix, int row, int column, Barrier barrier) {
  if constexpr (kToPair) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to.address),
        "l"(&matrix), "r"(column), "r"(row), "r"(barrier.address), "h"(uint16_t{3})
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], "
        "[%4];" ::"r"(to.address),
        "l"(&matrix), "r"(column), "r"(row), "r"(barrier.address)
        : "memory");
  }
}

// Starts copying the rows that this warp has just written at `address` to (row, column), up to the edges.
__device__ inline void StartRowsStore(const CUtensorMap& matrix, int row, int column, uint32_t address) {
  PublishSharedWrites();
  __syncwarp();
  if (Lane() == 0)
    asm volatile(
        "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3]; "
        "cp.async.bulk.commit_group;" ::"l"(&matrix),
        "r"(column), "r"(row), "r"(address)
        : "memory");
}

// Waits until all but the warp's last `kLater` stores have read their rows.
template <int kLater>
__device__ void AwaitStores() {
  if (Lane() == 0) asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kLater) : "memory");
  __syncwarp();
}

// Starts c = a b, or c += a b, in bfloat16, for four consecutive panels b that each give 64 columns of c.
// With `kTransposed` their rows are c's columns, as in StartDots.
template <bool kTransposed>
__device__ void StartWideProduct(Accumulator (&c)[4], Panel a, Panel b, bool accumulate) {
  constexpr uint64_t kToNextPanel = uint64_t{Panel::kBytes / 16 - 64} << 16;  // In place of the first stride.
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int step = 0; step < 4; ++step) {
#define INFINI_FOUR(p, i) "+f"(c[p][i]), "+f"(c[p][(i) + 1]), "+f"(c[p][(i) + 2]), "+f"(c[p][(i) + 3])
#define INFINI_PANEL(p)                                                                            \
  INFINI_FOUR(p, 0), INFINI_FOUR(p, 4), INFINI_FOUR(p, 8), INFINI_FOUR(p, 12), INFINI_FOUR(p, 16), \
      INFINI_FOUR(p, 20), INFINI_FOUR(p, 24), INFINI_FOUR(p, 28)
#define INFINI_TEN(t) \
  "%" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t "9, "
    // clang-format off
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %130, 0; wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {"
                 INFINI_TEN() INFINI_TEN(1) INFINI_TEN(2) INFINI_TEN(3) INFINI_TEN(4) INFINI_TEN(5) INFINI_TEN(6)
                 INFINI_TEN(7) INFINI_TEN(8) INFINI_TEN(9) INFINI_TEN(10) INFINI_TEN(11)
                 "%120, %121, %122, %123, %124, %125, %126, %127}, %128, %129, add, 1, 1, 0, %131; }"
                 : INFINI_PANEL(0), INFINI_PANEL(1), INFINI_PANEL(2), INFINI_PANEL(3)
                 : "l"(DescriptorOf(a, 2 * step)),
                   "l"(kTransposed ? DescriptorOf(b, 2 * step) : DescriptorOf(b, 128 * step) + kToNextPanel),
                   "r"(int{accumulate || step > 0}), "n"(int{!kTransposed}));
    // clang-format on
#undef INFINI_TEN
#undef INFINI_PANEL
#undef INFINI_FOUR
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Writes a warp's 16 rows of a tile to a panel: the reverse of LoadFragments.
__device__ inline void StoreFragments(Panel panel, const Fragments& tile) {
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    const uint32_t* words = tile.words + 4 * step;
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     panel.Chunk(FirstRowOfWarp() + Lane() % 16, 2 * step + Lane() / 16)),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  }
}

}  // namespace infini_train::kernels::cuda
