#pragma once

#include <cstdint>

#include <cuda.h>

#include "infini_train/core/float8.h"
#include "infini_train/kernels/cuda/tile_product.cuh"

// Hopper's barriers in shared memory, its tensor copy engine, and its widest product. For sm_90a only.
namespace infini_train::kernels::cuda {

struct Corner {
  int row, column;
};

// Completes a phase when its count of arrivals, and all the bytes that it was told to expect, have come.
struct Barrier {
  __device__ void Init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  __device__ void Expect(int bytes) const {
    asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  __device__ void ArriveExpecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  // Once for the whole warp, after all that its lanes have done.
  __device__ void ArriveAsWarp() const {
    __syncwarp();
    if (Lane() == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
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
    while (done == 0) {  // NOLINT(bugprone-infinite-loop): the instruction sets it.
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

// Starts copying the panel at a corner of a matrix, with zeros past its edges. With `kToPair`, it goes
// to both blocks of the cluster, and its bytes count on each one's barrier.
template <bool kToPair>
__device__ void StartPanelCopy(Panel to, const CUtensorMap& matrix, Corner corner, Barrier barrier) {
  if constexpr (kToPair) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to.address),
        "l"(&matrix), "r"(corner.column), "r"(corner.row), "r"(barrier.address), "h"(uint16_t{3})
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], "
        "[%4];" ::"r"(to.address),
        "l"(&matrix), "r"(corner.column), "r"(corner.row), "r"(barrier.address)
        : "memory");
  }
}

// Likewise from a tensor of four dimensions, whose second gives the rows.
__device__ inline void StartPanelCopy(Panel to, const CUtensorMap& tensor, int4 first, Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, "
      "%5}], [%6];" ::"r"(to.address),
      "l"(&tensor), "r"(first.w), "r"(first.z), "r"(first.y), "r"(first.x), "r"(barrier.address)
      : "memory");
}

using WideAccumulator = Accumulator[4];

// `SHAPE` and `OPERANDS` are the instruction's text around the accumulator. %128 says whether to add to it.
// clang-format off
#define INFINI_FOUR(p, i) "+f"(c[p][i]), "+f"(c[p][(i) + 1]), "+f"(c[p][(i) + 2]), "+f"(c[p][(i) + 3])
#define INFINI_PANEL(p) INFINI_FOUR(p, 0), INFINI_FOUR(p, 4), INFINI_FOUR(p, 8), INFINI_FOUR(p, 12), \
                        INFINI_FOUR(p, 16), INFINI_FOUR(p, 20), INFINI_FOUR(p, 24), INFINI_FOUR(p, 28)
#define INFINI_TEN(t) \
  "%" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t "9, "
#define INFINI_WIDE(SHAPE, OPERANDS, ...)                                                                     \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %128, 0; wgmma.mma_async.sync.aligned.m64n256" SHAPE " {"  \
               INFINI_TEN() INFINI_TEN(1) INFINI_TEN(2) INFINI_TEN(3) INFINI_TEN(4) INFINI_TEN(5)             \
               INFINI_TEN(6) INFINI_TEN(7) INFINI_TEN(8) INFINI_TEN(9) INFINI_TEN(10) INFINI_TEN(11)          \
               "%120, %121, %122, %123, %124, %125, %126, %127}, " OPERANDS "; }"                             \
               : INFINI_PANEL(0), INFINI_PANEL(1), INFINI_PANEL(2), INFINI_PANEL(3)                           \
               : "r"(int{accumulate}), __VA_ARGS__)
// clang-format on

// Starts c = a b, or c += a b, over quarter `step` of the panels' depth. Four consecutive panels b each give
// 64 columns of c; with `kAlongDepth` those are their rows, as in StartDots. If a is float8, b is E4M3.
template <typename Left, bool kAlongDepth>
__device__ void StartWideProduct(WideAccumulator& c, Panel a, Panel b, int step, bool accumulate) {
  constexpr uint64_t kToNextPanel = uint64_t{Panel::kBytes / 16 - 64} << 16;  // In place of the first stride.
  const uint64_t left = DescriptorOf(a, 2 * step);
  const uint64_t right = kAlongDepth ? DescriptorOf(b, 2 * step) : DescriptorOf(b, 128 * step) + kToNextPanel;
  if constexpr (std::is_same_v<Left, BFloat16>) {
    INFINI_WIDE("k16.f32.bf16.bf16", "%129, %130, add, 1, 1, 0, %131", "l"(left), "l"(right),
                "n"(int{!kAlongDepth}));
  } else if constexpr (std::is_same_v<Left, Float8E4M3>) {
    INFINI_WIDE("k32.f32.e4m3.e4m3", "%129, %130, add, 1, 1", "l"(left), "l"(right));
  } else {
    INFINI_WIDE("k32.f32.e5m2.e4m3", "%129, %130, add, 1, 1", "l"(left), "l"(right));
  }
}

// Likewise with a in registers, for one of each float8 type.
template <typename Left>
__device__ void StartWideProduct(WideAccumulator& c, const Fragments& a, Panel b, int step, bool accumulate) {
  const uint32_t* words = a.words + 4 * step;
#define INFINI_MIXED(TYPES)                                                                                \
  INFINI_WIDE("k32.f32." TYPES, "{%129, %130, %131, %132}, %133, add, 1, 1", "r"(words[0]), "r"(words[1]), \
              "r"(words[2]), "r"(words[3]), "l"(DescriptorOf(b, 2 * step)))
  if constexpr (std::is_same_v<Left, Float8E4M3>) {
    INFINI_MIXED("e4m3.e5m2");
  } else {
    INFINI_MIXED("e5m2.e4m3");
  }
}

#undef INFINI_MIXED
#undef INFINI_WIDE
#undef INFINI_TEN
#undef INFINI_PANEL
#undef INFINI_FOUR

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
