#pragma once

#include <cstdint>

#include "infini_train/kernels/cuda/launch.cuh"
#include "infini_train/kernels/cuda/pack.cuh"

// Products of 64 x 64 tiles on the tensor cores, by a group of four warps with 16 rows each. Hopper's
// asynchronous wgmma and the older mma lay tiles out alike in registers, and both can read Panel's
// layout, so the kernels above this file are written once.
namespace infini_train::kernels::cuda {

inline constexpr int kTile = 64;
inline constexpr int kTileThreads = 4 * kWarpSize;

__device__ inline int Lane() { return threadIdx.x % kWarpSize; }
__device__ inline int FirstRowOfWarp() { return threadIdx.x % kTileThreads / kWarpSize * 16; }

__device__ inline std::byte* SharedMemory() {
  extern __shared__ __align__(1024) std::byte memory[];
  return memory;
}

// A tile of 16-bit values in shared memory, aligned to 1024 bytes. Each row is eight 16-byte chunks, whose
// order is shuffled by the row so that a column of chunks spans all banks.
struct Panel {
  static constexpr int kBytes = kTile * kTile * 2;

  __device__ uint32_t Chunk(int row, int chunk) const {
    return address + row * 128 + (chunk ^ (row % 8)) * 16;
  }

  uint32_t address;
};

// A float32 tile in registers. A thread has 16 values in each of two rows.
struct Accumulator {
  static constexpr int kSize = 32;

  // Which of its two rows value i is in, and where that row and the value's column are in the tile.
  __device__ static constexpr int Half(int i) { return i / 2 % 2; }
  __device__ static int Row(int half) { return FirstRowOfWarp() + Lane() / 4 + 8 * half; }
  __device__ static int Column(int i) { return i / 4 * 8 + Lane() % 4 * 2 + i % 2; }

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }

  float values[kSize];
};

// A 16-bit tile in registers, as the left operand. Word i holds an Accumulator's values 2i and 2i + 1.
struct Fragments {
  static constexpr int kSize = 16;
  uint32_t words[kSize];
};

template <typename T>
__device__ Fragments Round(const Accumulator& tile) {
  Fragments rounded;
#pragma unroll
  for (int i = 0; i < Fragments::kSize; ++i) rounded.words[i] = Join<T>(tile[2 * i], tile[2 * i + 1]);
  return rounded;
}

// Four 8 x 8 blocks, whose rows the lanes name in turn.
template <bool kTransposed>
__device__ void LoadBlocks(uint32_t* words, uint32_t row_address) {
#define INFINI_LDMATRIX(MODE)                                                             \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" MODE ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])           \
               : "r"(row_address)                                                         \
               : "memory")
  if constexpr (kTransposed) {
    INFINI_LDMATRIX(".trans");
  } else {
    INFINI_LDMATRIX("");
  }
#undef INFINI_LDMATRIX
}

__device__ inline Fragments LoadFragments(Panel panel) {
  Fragments tile;
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    LoadBlocks<false>(tile.words + 4 * step,
                      panel.Chunk(FirstRowOfWarp() + Lane() % 16, 2 * step + Lane() / 16));
  }
  return tile;
}

// Keeps the compiler from moving uses of a tile across the instructions that work on it in the background.
__device__ inline void Pin(Accumulator& tile) {
#pragma unroll
  for (float& value : tile.values) asm volatile("" : "+f"(value)::"memory");
}

__device__ inline void Pin(Fragments& tile) {
#pragma unroll
  for (uint32_t& word : tile.words) asm volatile("" : "+r"(word)::"memory");
}

// In units of 16 bytes: the address and two strides of eight rows; then the 128-byte swizzle. In a
// cluster, the address's high bits name the block, and must go.
__device__ inline uint64_t DescriptorOf(Panel panel, int offset) {
  return ((panel.address & 0x3ffff) / 16 + offset + (64U << 16)) | uint64_t{64} << 32 | uint64_t{1} << 62;
}

// Hopper's products are started in groups, between these two.
__device__ inline void BeginProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void CommitProducts() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all groups but the `kLater` that were started last.
template <int kLater>
__device__ void AwaitProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kLater) : "memory");
}

// StartDots begins c = a bᵀ, or c += a bᵀ, and StartMix begins c += a b. Until Finish, neither c nor the
// panels may be touched.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// `OPERANDS` is the instruction's text after the accumulator. %32 says whether to add to it.
#define INFINI_EIGHT(i)                                                                       \
  "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3]), "+f"(c[i + 4]), "+f"(c[i + 5]), \
      "+f"(c[i + 6]), "+f"(c[i + 7])
#define INFINI_WGMMA_AS(TYPE, OPERANDS, ...)                                                       \
  asm volatile(                                                                                    \
      "{ .reg .pred add; setp.ne.b32 add, %32, 0;"                                                 \
      "wgmma.mma_async.sync.aligned.m64n64k16.f32." TYPE "." TYPE                                  \
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19," \
      "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, " OPERANDS "; }"               \
      : INFINI_EIGHT(0), INFINI_EIGHT(8), INFINI_EIGHT(16), INFINI_EIGHT(24)                       \
      : __VA_ARGS__)
#define INFINI_WGMMA(...)                                  \
  Pin(c);                                                  \
  BeginProducts();                                         \
  _Pragma("unroll") for (int step = 0; step < 4; ++step) { \
    if constexpr (std::is_same_v<T, BFloat16>) {           \
      INFINI_WGMMA_AS("bf16", __VA_ARGS__);                \
    } else {                                               \
      INFINI_WGMMA_AS("f16", __VA_ARGS__);                 \
    }                                                      \
  }                                                        \
  CommitProducts()

// `a` stays in shared memory. Do not keep it in registers across a loop: ptxas 13.0 takes a wgmma's register
// operand for dead after the product, and reuses the registers.
template <typename T>
__device__ void StartDots(Accumulator& c, Panel a, Panel b, bool accumulate) {
  INFINI_WGMMA("%33, %34, add, 1, 1, 0, 0", "r"(int{accumulate || step > 0}), "l"(DescriptorOf(a, 2 * step)),
               "l"(DescriptorOf(b, 2 * step)));
}

template <typename T>
__device__ void StartMix(Accumulator& c, const Fragments& a, Panel b) {
  INFINI_WGMMA("{%33, %34, %35, %36}, %37, add, 1, 1, 1", "r"(1), "r"(a.words[4 * step]),
               "r"(a.words[4 * step + 1]), "r"(a.words[4 * step + 2]), "r"(a.words[4 * step + 3]),
               "l"(DescriptorOf(b, 128 * step)));
}

#undef INFINI_WGMMA
#undef INFINI_WGMMA_AS
#undef INFINI_EIGHT

// AwaitProducts, where `c` is among those waited for and is about to be used.
template <int kLater = 0>
__device__ void Finish(Accumulator& c) {
  AwaitProducts<kLater>();
  Pin(c);
}

#else

template <typename T, bool kTransposed>
__device__ void MultiplyAdd(Accumulator& c, const Fragments& a, Panel b) {
#pragma unroll
  for (int step = 0; step < 4; ++step) {
#pragma unroll
    for (int strip = 0; strip < 4; ++strip) {
      uint32_t right[4];
      if constexpr (kTransposed) {
        LoadBlocks<false>(right,
                          b.Chunk(16 * strip + Lane() / 16 * 8 + Lane() % 8, 2 * step + Lane() / 8 % 2));
      } else {
        LoadBlocks<true>(right, b.Chunk(16 * step + Lane() % 16, 2 * strip + Lane() / 16));
      }
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const int i = 8 * strip + 4 * side;
#define INFINI_MMA(TYPE)                                                                \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE                            \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"            \
      : "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3])                      \
      : "r"(a.words[4 * step]), "r"(a.words[4 * step + 1]), "r"(a.words[4 * step + 2]), \
        "r"(a.words[4 * step + 3]), "r"(right[2 * side]), "r"(right[2 * side + 1]))
        if constexpr (std::is_same_v<T, BFloat16>) {
          INFINI_MMA("bf16");
        } else {
          INFINI_MMA("f16");
        }
#undef INFINI_MMA
      }
    }
  }
}

template <typename T>
__device__ void StartDots(Accumulator& c, Panel a, Panel b, bool accumulate) {
  if (!accumulate) c = {};
  MultiplyAdd<T, true>(c, LoadFragments(a), b);
}

template <typename T>
__device__ void StartMix(Accumulator& c, const Fragments& a, Panel b) {
  MultiplyAdd<T, false>(c, a, b);
}

template <int kLater = 0>
__device__ void Finish(Accumulator& /*c*/) {}

#endif

template <int kCount>
__device__ void Finish(Accumulator (&tiles)[kCount]) {
#pragma unroll
  for (Accumulator& tile : tiles) Finish(tile);
}

}  // namespace infini_train::kernels::cuda
