#pragma once

#include <cuda.h>

#include "infini_train/kernels/cuda/tile_product.cuh"
#include "infini_train/kernels/map.h"
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "infini_train/kernels/cuda/hopper.cuh"
#elif __CUDA_ARCH__ == 900
#error "Build for Hopper as sm_90a"
#endif

// A bfloat16 product for Hopper whose sums pass through an elementwise functor on their way to memory.
//
// Blocks stay on their multiprocessors and take tiles of 128 x 256 in turn. One thread copies operands into
// a ring of stages, and two groups of warps multiply 64 rows each. The functor's other inputs follow a
// tile's operands through the same ring. Two blocks with the same columns form a cluster, and each fetches
// half of the weights for both.
namespace infini_train::kernels::cuda {

// The functor F takes kSums values of the product, then one from each other input. With two, they come
// from the two halves of the product's columns. `kTransposed` says that the weight is (columns, depth).
template <typename F, int kSums, bool kTransposed>
struct FusedProduct {
  static constexpr int kInputs = F::kInputs - kSums;
  static constexpr int kPanels = 4 / kSums;  // Of each output, per tile.
  static constexpr int kRows = 2 * kTile;
  static constexpr int kWarpRows = 16;
  static constexpr int kThreads = 3 * kTileThreads;
  static constexpr int kStages = 4;
  static constexpr int kPanelsPerStage = 6;  // Two of the left operand, then four of the weight.
  static constexpr int kOutboxPanels = 4;    // Each warp has its rows of two, which it fills in turn.
  static constexpr int kBarrierOffset = (kStages * kPanelsPerStage + kOutboxPanels) * Panel::kBytes;
  static constexpr int kSharedBytes = kBarrierOffset + 2 * kStages * 8;

  CUtensorMap left;  // (rows, depth)
  CUtensorMap weight;
  CUtensorMap inputs[std::max(kInputs, 1)];  // These and the outputs are (rows, columns).
  CUtensorMap outputs[kOutputs<F>];
  bool has_output[kOutputs<F>];
  const uint32_t* bias;  // Pairs of values, or null.
  float2* column_sums;   // Of each kWarpRows rows of the first output, or null.
  int rows, depth, columns;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <typename F, int kSums, bool kTransposed>
class ProductBlock {
  using P = FusedProduct<F, kSums, kTransposed>;
  static constexpr int kInputPanelsPerStage = P::kInputs == 1 ? 2 : 1;  // For each input and group.

 public:
  __device__ explicit ProductBlock(const P& p) : p_(p), base_(__cvta_generic_to_shared(SharedMemory())) {}

  __device__ void InitBarriers() const {
    for (int stage = 0; stage < P::kStages; ++stage) {
      Filled(stage).Init(1);
      Drained(stage).Init(4);  // Both groups of both blocks.
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  __device__ void Fetch() {
    for (int pair = blockIdx.x / 2; pair < Pairs(); pair += gridDim.x / 2) {
      const Corner tile = CornerOf(pair);
      for (int k = 0; k < p_.depth; k += kTile, ++turn_) {
        const Barrier filled = Claim(P::kPanelsPerStage);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          StartPanelCopy<false>(InStage(i), p_.left, tile.row + i * kTile, k, filled);
          const int panel = blockIdx.x % 2 * 2 + i;
          const int column = WeightColumn(tile, panel);
          StartPanelCopy<true>(InStage(2 + panel), p_.weight, kTransposed ? column : k,
                               kTransposed ? k : column, filled);
        }
      }
      for (int panel = 0; P::kInputs > 0 && panel < P::kPanels; ++turn_) {
        const Barrier filled = Claim(4);
        for (const int end = panel + kInputPanelsPerStage; panel < end; ++panel) {
#pragma unroll
          for (int i = 0; i < 2 * P::kInputs; ++i) {
            const int group = i % 2;
            StartPanelCopy<false>(InStage(InputSlot(group, panel, i / 2)), p_.inputs[i / 2],
                                  tile.row + group * kTile, tile.column + panel * kTile, filled);
          }
        }
      }
    }
  }

  __device__ void Multiply(int group) {
    for (int pair = blockIdx.x / 2; pair < Pairs(); pair += gridDim.x / 2) {
      const Corner tile = CornerOf(pair);
      uint32_t biases[4] =
          {};  // Loaded now, to be there when the sums are. A lane has two columns of each panel.
#pragma unroll
      for (int panel = 0; panel < 4; ++panel) {
        const int column = min(WeightColumn(tile, panel) + 2 * Lane(), kSums * p_.columns - 1);
        if (kTransposed && p_.bias != nullptr) biases[panel] = p_.bias[column / 2];
      }

      Accumulator sums[4];
      __builtin_assume(p_.depth >
                       0);  // Or ptxas sees a path on which `sums` come from elsewhere, and serialises.
      for (int k = 0; k < p_.depth; k += kTile, ++turn_) {
        Filled(turn_).Wait(turn_ / P::kStages);
        StartWideProduct<kTransposed>(sums, InStage(group), InStage(2), k > 0);
        AwaitProducts<0>();
        Release(turn_);
      }
      Finish(sums);

      if (kTransposed && p_.bias != nullptr) {
#pragma unroll
        for (int panel = 0; panel < 4; ++panel) AddBias(sums[panel], biases[panel]);
      }
#pragma unroll
      for (int panel = 0; panel < P::kPanels; ++panel) FinishPanel(sums, tile, group, panel);
    }
    AwaitStores<0>();
  }

 private:
  struct Corner {
    int row, column;
  };

  __device__ int PairsDown() const { return CeilDiv(p_.rows, 2 * P::kRows); }
  __device__ int PairsAcross() const { return CeilDiv(p_.columns, P::kPanels * kTile); }
  __device__ int Pairs() const { return PairsDown() * PairsAcross(); }

  // Clusters go down bands of rows before they move right, so those that run at once share operands in L2.
  __device__ Corner CornerOf(int pair) const {
    constexpr int kBand = 8;
    const int top = pair / (kBand * PairsAcross()) * kBand;
    const int height = min(kBand, PairsDown() - top);
    const int within = pair - top * PairsAcross();
    return {(2 * (top + within % height) + static_cast<int>(blockIdx.x % 2)) * P::kRows,
            within / height * P::kPanels * kTile};
  }

  __device__ int WeightColumn(Corner tile, int panel) const {
    return tile.column + panel / P::kPanels * p_.columns + panel % P::kPanels * kTile;
  }

  __device__ static int InputSlot(int group, int panel, int input) {
    return 2 * group + panel % kInputPanelsPerStage + input;
  }

  __device__ static void AddBias(Accumulator& sums, uint32_t own_pair) {
#pragma unroll
    for (int i = 0; i < Accumulator::kSize; i += 2) {
      const float2 bias = Separate<BFloat16>(__shfl_sync(kAllLanes, own_pair, Accumulator::Column(i) / 2));
      sums[i] += bias.x;
      sums[i + 1] += bias.y;
    }
  }

  __device__ void FinishPanel(const Accumulator (&sums)[4], Corner tile, int group, int panel) {
    Fragments inputs[std::max(P::kInputs, 1)];
    if constexpr (P::kInputs > 0) {
      Filled(turn_).Wait(turn_ / P::kStages);
#pragma unroll
      for (int i = 0; i < P::kInputs; ++i) inputs[i] = LoadFragments(InStage(InputSlot(group, panel, i)));
    }

    Fragments outputs[kOutputs<F>];
#pragma unroll
    for (int word = 0; word < Fragments::kSize; ++word) {
      const auto results_at = [&](int side) {
        return Apply(F(), [&](int operand) {
          if (operand < kSums) return sums[panel + operand * P::kPanels][2 * word + side];
          const float2 pair = Separate<BFloat16>(inputs[operand - kSums].words[word]);
          return side == 0 ? pair.x : pair.y;
        });
      };
      const auto low = results_at(0), high = results_at(1);
#pragma unroll
      for (int i = 0; i < kOutputs<F>; ++i) outputs[i].words[word] = Join<BFloat16>(low[i], high[i]);
    }
    if (P::kInputs > 0 && (panel + 1) % kInputPanelsPerStage == 0) {
      asm volatile("bar.sync %0, %1;" ::"r"(1 + group), "n"(kTileThreads)
                   : "memory");  // All four warps have read it.
      Release(turn_++);
    }

    const Corner corner = {tile.row + group * kTile + FirstRowOfWarp(), tile.column + panel * kTile};
#pragma unroll
    for (int i = 0; i < kOutputs<F>; ++i) {
      if (!p_.has_output[i]) continue;
      const Panel outbox = PanelAt(P::kStages * P::kPanelsPerStage + 2 * group + stores_++ % 2);
      AwaitStores<1>();
      StoreFragments(outbox, outputs[i]);
      StartRowsStore(p_.outputs[i], corner.row, corner.column, outbox.Chunk(FirstRowOfWarp(), 0));
      if (i == 0 && !kTransposed && p_.column_sums != nullptr) SumColumns(outbox, corner);
    }
  }

  // Rows past the end have zeros for sums and inputs.
  __device__ void SumColumns(Panel panel, Corner corner) const {
    float2 sums = {};
#pragma unroll
    for (int row = 0; row < P::kWarpRows; ++row) {
      const uint32_t address = panel.Chunk(row, Lane() / 4) + FirstRowOfWarp() * 128 + Lane() % 4 * 4;
      const float2 pair =
          Separate<BFloat16>(*static_cast<const uint32_t*>(__cvta_shared_to_generic(address)));
      sums = {sums.x + pair.x, sums.y + pair.y};
    }
    const int column = corner.column + 2 * Lane();
    if (corner.row >= p_.rows || column >= p_.columns) return;
    p_.column_sums[(int64_t{corner.row / P::kWarpRows} * p_.columns + column) / 2] = sums;
  }

  // Waits until both blocks are done with this turn's stage, and returns the barrier that its copies fill.
  __device__ Barrier Claim(int panels) const {
    Drained(turn_).Wait(turn_ / P::kStages - 1);
    Filled(turn_).ArriveExpecting(panels * Panel::kBytes);
    return Filled(turn_);
  }
  __device__ void Release(unsigned turn) const {
    if (threadIdx.x % kTileThreads < 2) Drained(turn).ArriveIn(threadIdx.x % 2);
  }

  __device__ Panel PanelAt(unsigned index) const { return {base_ + index * Panel::kBytes}; }
  __device__ Panel InStage(int slot) const { return PanelAt(turn_ % P::kStages * P::kPanelsPerStage + slot); }
  __device__ Barrier Filled(unsigned turn) const {
    return {base_ + P::kBarrierOffset + turn % P::kStages * 16};
  }
  __device__ Barrier Drained(unsigned turn) const { return {Filled(turn).address + 8}; }

  const P& p_;
  const uint32_t base_;
  unsigned turn_ = 0;  // Stages that this thread has been through.
  unsigned stores_ = 0;
};

#endif

template <typename F, int kSums, bool kTransposed>
__global__ void __launch_bounds__((FusedProduct<F, kSums, kTransposed>::kThreads), 1)
    FusedProductKernel([[maybe_unused]] const __grid_constant__ FusedProduct<F, kSums, kTransposed> p) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  ProductBlock<F, kSums, kTransposed> block(p);
  if (threadIdx.x == 0) block.InitBarriers();
  SynchronizeCluster();
  const int group = __shfl_sync(kAllLanes, threadIdx.x / kTileThreads, 0);
  if (group < 2) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    block.Multiply(group);
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x % kTileThreads == 0) block.Fetch();
  }
  SynchronizeCluster();  // The other block may yet arrive at this one's barriers.
#endif
}

}  // namespace infini_train::kernels::cuda
