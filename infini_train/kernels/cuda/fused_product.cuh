#pragma once

#include <cuda.h>

#include "infini_train/kernels/cuda/tile_product.cuh"
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "infini_train/kernels/cuda/hopper.cuh"
#endif

// A bfloat16 product for Hopper whose result passes through an epilogue on its way to memory.
//
// Blocks stay on their multiprocessors and take tiles of 128 x 256 in turn. Each of a block's warps has one
// job: eight multiply, one copies operands in, and three run the epilogue on the last tile, out of shared
// memory, while the next is being multiplied. Two blocks with the same columns form a cluster, and each
// fetches half of the weights for both.
//
// An Epilogue has:
//   kTransposed    whether the weight is (columns, depth) rather than (depth, columns)
//   kColumns       how far along `columns` a tile reaches
//   ColumnOf(first, panel)   the weight's column at which each of the tile's four panels starts
//   Prepare(tile)            called while the tile is still being multiplied
//   Finish(tile, staged)     reads the tile, rounded, from shared memory and writes the outputs
namespace infini_train::kernels::cuda {

inline constexpr int kProductRows = 2 * kTile;
inline constexpr int kProductStages = 3;
inline constexpr int kPanelsPerStage = 6;  // Two of the left operand, then four of the weight.
inline constexpr int kProductPanels = kProductStages * kPanelsPerStage + 8;

// More threads would leave too few registers for the product's 128 sums each.
inline constexpr int kProductThreads = 3 * kTileThreads;
inline constexpr int kEpilogueWarps = 3;
inline constexpr int kEpilogueThreads = kEpilogueWarps * kWarpSize;

// From 0 to kEpilogueThreads, in those threads.
__device__ inline int EpilogueThread() { return threadIdx.x - 2 * kTileThreads; }

struct ProductShape {
  CUtensorMap left;  // (rows, depth)
  CUtensorMap weight;
  const uint32_t* bias;  // Pairs of values, or null.
  int rows, depth, columns, weight_columns;
};

struct ProductTile {
  int first_row, first_column;
};

// The finished tile in shared memory.
struct StagedTile {
  // Eight values from column 8 * chunk on.
  __device__ uint4 Read(int row, int chunk) const {
    const Panel panel{address + (row / kTile * 4 + chunk / 8) * Panel::kBytes};
    return *static_cast<const uint4*>(__cvta_shared_to_generic(panel.Chunk(row % kTile, chunk % 8)));
  }

  uint32_t address;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <typename Epilogue>
class ProductBlock {
 public:
  __device__ ProductBlock(const ProductShape& shape, const Epilogue& epilogue)
      : shape_(shape), epilogue_(epilogue), base_(__cvta_generic_to_shared(SharedMemory())) {}

  __device__ void InitBarriers() const {
    for (int stage = 0; stage < kProductStages; ++stage) {
      Filled(stage).Init(1);
      Drained(stage).Init(4);  // Both multiplying groups of both blocks.
    }
    Staged().Init(2 * kTileThreads);
    Unstaged().Init(kEpilogueThreads);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  __device__ void Fetch() const {
    Turn turn;
    ForEachTile([&](ProductTile tile, int /*index*/) {
      for (int k = 0; k < shape_.depth; k += kTile, turn.Advance()) {
        const Barrier filled = Filled(turn.stage);
        Drained(turn.stage).Wait(turn.phase - 1);
        filled.ArriveExpecting(kPanelsPerStage * Panel::kBytes);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          StartPanelCopy<false>(Operand(turn.stage, i), shape_.left, tile.first_row + i * kTile, k, filled);
          const int panel = blockIdx.x % 2 * 2 + i;
          const int column = epilogue_.ColumnOf(tile.first_column, panel);
          StartPanelCopy<true>(Operand(turn.stage, 2 + panel), shape_.weight,
                               Epilogue::kTransposed ? column : k, Epilogue::kTransposed ? k : column,
                               filled);
        }
      }
    });
  }

  // `half` says which 64 rows of each tile.
  __device__ void Multiply(int half) const {
    const auto release = [&](int stage) {
      if (threadIdx.x % kTileThreads < 2) Drained(stage).ArriveIn(threadIdx.x % 2);
    };
    Turn turn;
    ForEachTile([&](ProductTile tile, int index) {
      Accumulator sums[4];
      int last_stage = 0;
      __builtin_assume(shape_.depth >
                       0);  // Or ptxas sees a path on which `sums` come from elsewhere, and serialises.
      for (int k = 0; k < shape_.depth; k += kTile, turn.Advance()) {
        Filled(turn.stage).Wait(turn.phase);
        StartWideProduct<Epilogue::kTransposed>(sums, Operand(turn.stage, half), Operand(turn.stage, 2),
                                                k > 0);
        AwaitProducts<1>();
        if (k > 0) release(last_stage);
        last_stage = turn.stage;
      }
      Finish(sums);
      release(last_stage);

      Unstaged().Wait(index - 1);
#pragma unroll
      for (int panel = 0; panel < 4; ++panel) {
        if (shape_.bias != nullptr) AddBias(sums[panel], epilogue_.ColumnOf(tile.first_column, panel));
        StoreFragments(Operand(kProductStages, 4 * half + panel), Round<BFloat16>(sums[panel]));
      }
      Staged().Arrive();
    });
  }

  __device__ void RunEpilogue() const {
    ForEachTile([&](ProductTile tile, int index) {
      epilogue_.Prepare(tile);
      Staged().Wait(index);
      epilogue_.Finish(tile, {Operand(kProductStages, 0).address});
      Unstaged().Arrive();
    });
  }

 private:
  // A place in the ring of stages.
  struct Turn {
    __device__ void Advance() {
      stage = stage + 1 == kProductStages ? 0 : stage + 1;
      phase += stage == 0;
    }
    int stage = 0;
    int phase = 0;
  };

  // Clusters go down bands of rows before they move right, so those that run at once share operands in L2.
  template <typename Body>
  __device__ void ForEachTile(const Body& body) const {
    constexpr int kBand = 8;
    const int down = CeilDiv(shape_.rows, 2 * kProductRows);
    const int across = CeilDiv(shape_.columns, Epilogue::kColumns);
    for (int pair = blockIdx.x / 2, index = 0; pair < down * across; pair += gridDim.x / 2, ++index) {
      const int top = pair / (kBand * across) * kBand;
      const int height = min(kBand, down - top);
      const int within = pair - top * across;
      body({static_cast<int>(2 * (top + within % height) + blockIdx.x % 2) * kProductRows,
            within / height * Epilogue::kColumns},
           index);
    }
  }

  __device__ void AddBias(Accumulator& sums, int first_column) const {
#pragma unroll
    for (int i = 0; i < Accumulator::kSize; i += 4) {
      const int column = min(first_column + Accumulator::Column(i), shape_.weight_columns - 1);
      const float2 bias = Separate<BFloat16>(__ldg(shape_.bias + column / 2));
      sums[i] += bias.x;
      sums[i + 1] += bias.y;
      sums[i + 2] += bias.x;
      sums[i + 3] += bias.y;
    }
  }

  __device__ Panel Operand(int stage, int panel) const {
    return {base_ + (stage * kPanelsPerStage + panel) * Panel::kBytes};
  }
  __device__ Barrier BarrierAt(int index) const {
    return {base_ + kProductPanels * Panel::kBytes + 8 * index};
  }
  __device__ Barrier Filled(int stage) const { return BarrierAt(stage); }
  __device__ Barrier Drained(int stage) const { return BarrierAt(kProductStages + stage); }
  __device__ Barrier Staged() const { return BarrierAt(2 * kProductStages); }
  __device__ Barrier Unstaged() const { return BarrierAt(2 * kProductStages + 1); }

  const ProductShape& shape_;
  const Epilogue& epilogue_;
  const uint32_t base_;
};

#elif __CUDA_ARCH__ == 900
#error "Build for Hopper as sm_90a"
#endif

template <typename Epilogue>
__global__ void __launch_bounds__(kProductThreads, 1)
    FusedProductKernel([[maybe_unused]] const __grid_constant__ ProductShape shape,
                       [[maybe_unused]] const __grid_constant__ Epilogue epilogue) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  const ProductBlock<Epilogue> block(shape, epilogue);
  if (threadIdx.x == 0) block.InitBarriers();
  SynchronizeCluster();
  const int group = __shfl_sync(kAllLanes, threadIdx.x / kTileThreads, 0);
  if (group < 2) {
    block.Multiply(group);
  } else if (EpilogueThread() < kEpilogueThreads) {
    block.RunEpilogue();
  } else if (Lane() == 0) {
    block.Fetch();
  }
  SynchronizeCluster();  // The other block may yet arrive at this one's barriers.
#endif
}

// Whether the kernel has code for the current device.
template <typename Epilogue>
bool HasFusedProduct() {
  cudaFuncAttributes attributes;
  INFINI_CUDA_CHECK(cudaFuncGetAttributes(&attributes, FusedProductKernel<Epilogue>));
  return attributes.ptxVersion == 90;
}

// Tells the copy engine how to cut a contiguous bfloat16 matrix into Panels.
inline CUtensorMap PanelsOf(const Tensor& matrix) {
  // From the runtime, so that the library loads on a machine without the driver.
  static const auto encode = [] {
    void* function = nullptr;
    INFINI_CUDA_CHECK(
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault));
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(matrix.size(1)),
                              static_cast<cuuint64_t>(matrix.size(0))};
  const cuuint64_t row_bytes = sizes[0] * sizeof(BFloat16);
  const cuuint32_t box[] = {kTile, kTile};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map;
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, const_cast<void*>(matrix.data()), sizes, &row_bytes,
             box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  INFINI_CHECK(status == CUDA_SUCCESS, "CUDA cannot describe a matrix of shape {}: error {}", matrix.shape(),
               static_cast<int>(status));
  return map;
}

template <typename Epilogue>
void LaunchFusedProduct(const Tensor& left, const Tensor& weight, const Tensor& bias, int64_t columns,
                        const Epilogue& epilogue) {
  const ProductShape shape{PanelsOf(left),
                           PanelsOf(weight),
                           bias.defined() ? static_cast<const uint32_t*>(bias.data()) : nullptr,
                           static_cast<int>(left.size(0)),
                           static_cast<int>(left.size(1)),
                           static_cast<int>(columns),
                           static_cast<int>(weight.size(Epilogue::kTransposed ? 0 : 1))};
  const int64_t pairs = CeilDiv(shape.rows, 2 * kProductRows) * CeilDiv(columns, Epilogue::kColumns);
  const int64_t clusters = std::min<int64_t>(pairs, PropertiesOf(left.device()).multiProcessorCount / 2);
  Launch(FusedProductKernel<Epilogue>, left.device(),
         {2 * clusters, kProductThreads, kProductPanels * Panel::kBytes + 64, 2}, shape, epilogue);
}

}  // namespace infini_train::kernels::cuda
